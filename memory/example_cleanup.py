"""Small changes by code that make a program a better example. Nothing is run."""

import ast

_SEPARATORS = (" ", ", ", ",", "\n", "; ")
_SHORTEST_ROW = 3


def mended(program: str, output: str, right: str) -> str | None:
    """The program with its last `print` joining the items, if it printed the right ones as Python does."""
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


def quoting_its_task(program: str, task: str) -> str:
    """The same program, with each list of texts that stand in a row in the task split from a quotation of that row.

    A small model copies a row faithfully, and drops items when it retypes them one by one.
    """
    tree = ast.parse(program)
    before = ast.dump(tree)
    tree = _Quoting(task).visit(tree)
    return program if ast.dump(tree) == before else ast.unparse(tree)


class _Quoting(ast.NodeTransformer):
    def __init__(self, task: str) -> None:
        self._task = task

    def visit_List(self, node: ast.List) -> ast.AST:
        items = [item.value for item in node.elts if isinstance(item, ast.Constant) and isinstance(item.value, str)]
        if len(items) == len(node.elts) >= _SHORTEST_ROW:
            for separator in _SEPARATORS:
                if (row := separator.join(items)) in self._task and row.split(separator) == items:
                    return ast.parse(f"{row!r}.split({separator!r})", mode="eval").body
        return self.generic_visit(node)
