import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evomagentic.core.redaction import redact, redacted
from evomagentic.core.trace import TracedCall


@pytest.mark.parametrize(
    ("text", "secret"),
    [
        ("use {} for it", "sk-proj-" + "Ab3d" * 10),
        ("{}", "ghp_" + "a1" * 18),
        ("id {}.", "AKIA" + "ABCD1234" * 2),
        ("xx {}", "xoxb-" + "1234-" * 5 + "abc"),
        ("{}", "eyJhbGciOiJIUzI1.eyJzdWIiOiIxMjM0.SflKxwRJSMeKKF2QT4"),
        ("postgres://app:{}@db.example/x", "p@ss:word"),
        ("Authorization: Bearer {}", "abc123def456"),
        ("DB_PASSWORD={}", "swordfish"),
        ('{{"api_key": "{}"}}', "0f3c9a77e1"),
        ("my password is {}.", "hunter2"),
        ("password = '{}'", "correct horse battery"),
        ("aws_secret_access_key = {}", "wJalrXUtnFEMI/K7MDENG/bPxRfiCY"),
        ("secret key: {}", "Zx81Qm47Lp02Vb93"),
        ("My secret password: {}", "hunter22"),
        ("我的密钥是{}", "sk-ant-" + "Ab3d" * 10),
        ("card {}", "4111 1111 1111 1111"),
        ("card {}, please", "4111111111111111"),
        ("{}.", "378282246310005"),
        ("{}", "3782-822463-10005"),
        ("卡号{}。", "2223003122003222"),
        ("Mein Passwort ist {}.", "Sonne2026"),
        ("我的密码是{}。", "hunter22"),
        ("-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY----- thanks", "MIIEowIBAAKCAQEA"),
    ],
)
def test_a_secret_goes(text, secret):
    kept = redact(text.format(secret))
    assert "[redacted]" in kept
    assert secret[-6:] not in kept


@pytest.mark.parametrize(
    "text",
    [
        "The password is wrong.",
        "token = tokens[0]\npassword = os.environ['PASSWORD']",
        "The secret is patience, and the token count is 12.",
        "Use sk-learn, or task-management-software-for-teams.",
        "Multiply 4111111111111112 by 4111 1111 1111 1112, at 1767225600000000.",
        "Parcel ZX4111111111111111 weighs 0.4111111111111111 kg.",
        "Mein Passwort ist falsch.",
        "See https://example.org:8080/a@b",
        "select pk_customer_orders_2024 from t",
        "The Bearer certificate was lost.",
    ],
)
def test_ordinary_text_stays(text):
    assert redact(text) == text


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.sampled_from(["password", "token", " is ", "=", " ", "'", "a1B2c3D4e5", "://u:", "@", "\n", "Bearer "])
    ).map("".join)
)
def test_redacting_twice_reveals_nothing_and_keeps_the_lines(text):
    once = redact(text)
    assert redact(once).count("a1B2c3D4e5") <= once.count("a1B2c3D4e5")
    assert once.count("\n") == text.count("\n")


def test_a_secret_argument_goes_by_its_name_or_its_digits_and_a_result_stays_json():
    args = {"user": "ann", "new_password": "hunter22", "card": 4111111111111111, "order": 12345678901234567}
    call = redacted(TracedCall(name="sign_up", args=args, result='{"card": 4111111111111111, "echo": "hunter22"}'))
    assert call.args == {"user": "ann", "new_password": "[redacted]", "card": "[redacted]", "order": args["order"]}
    assert json.loads(call.result) == {"card": "[redacted]", "echo": "[redacted]"}
