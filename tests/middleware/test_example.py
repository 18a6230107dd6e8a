import runpy
from pathlib import Path


def test_the_example_imports_a_history_and_serves_one_request_of_three(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "learning_middleware.py"), run_name="__main__")
    out = capsys.readouterr().out
    assert "Imported 6 traces" in out
    assert "I have refunded $35.75 for order 1005.\n  Model calls: 0." in out
    assert out.count("(Your model would take it from here.)") == 2
