"""A flag that takes one value refuses a second. Left to itself, the parser would keep the last."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption

from gpuenv.errors import InputError


class SingleValueCommand(TyperCommand):
    """A command that stops if one of its single-valued flags is given different values.

    Its context keeps the arguments as they were typed, in `meta["words"]`.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # A first reading, in which every flag is repeatable, shows all the values that each was given.
        repeatable = copy(self)
        repeatable.params = [copy(parameter) for parameter in self.params]
        single = [p for p in repeatable.params if isinstance(p, TyperOption) and not (p.multiple or p.is_flag)]
        for option in single:
            option.multiple = True
        given = repeatable.make_parser(ctx).parse_args(list(args))[0]
        for option in single:
            values = list(dict.fromkeys(given.get(str(option.name), ())))
            if len(values) > 1 and not ctx.resilient_parsing:
                flag = max(option.opts, key=len)
                raise InputError(f"{flag} takes one value, and was given {' and '.join(map(repr, values))}.")
        ctx.meta["words"] = list(args)
        return super().parse_args(ctx, args)
