"""Mend a program that computed the right items, and only printed them as Python does."""

import ast

_SEPARATORS = (" ", ", ", ",", "\n", "; ")


def mended(program: str, output: str, right: str) -> str | None:
    """The program with its last `print` joining the items, if that gives the right answer. Nothing is run."""
    try:
        items, tree = ast.literal_eval(output.strip()), ast.parse(program)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return None
    if not isinstance(items, list | tuple) or len(items) < 2:
        return None
    separator = next((one for one in _SEPARATORS if one.join(map(str, items)) == right.strip()), None)
    match tree.body[-1:]:
        case [ast.Expr(ast.Call(ast.Name("print"), [value], []))] if separator:
            joining = f"print({separator!r}.join(map(str, {ast.unparse(value)})))"
            return f"{ast.unparse(ast.Module(tree.body[:-1], []))}\n{joining}".strip()
    return None
