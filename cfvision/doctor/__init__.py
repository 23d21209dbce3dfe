"""`cfvision doctor`: the list of checks and measurements of a machine. Reading it needs no torch."""

from collections.abc import Sequence
from dataclasses import dataclass

from cfvision.config.presets import preset_names
from cfvision.errors import choose


@dataclass(frozen=True)
class Check:
    """A generator of findings, which a worker process imports and calls with a `Bench` and the arguments.

    Attributes:
        name: `group` or `group/check`.
        function: Its dotted name.
        arguments: Plain data.
        on_request: Whether it runs only when it is named.
    """

    name: str
    function: str
    arguments: tuple[str, ...] = ()
    on_request: bool = False


def all_checks() -> list[Check]:
    """Every check, with the measurements last."""

    def check(name: str, function: str, *arguments: str, on_request: bool = False) -> Check:
        return Check(name, f"cfvision.doctor.{function}", arguments, on_request)

    families = "baselines", "pairs", "layer", "rules", "constraints", "deferral"
    return [
        check("gpu", "device.gpus_are_usable"),
        *(check(f"methods/{family}", f"training.{family}") for family in families),
        check("precision/evaluation", "device.evaluation"),
        *(check(f"precision/{name}", "device.gradients", name) for name in ("float32", "bfloat16", "float16")),
        check("resume", "training.resume"),
        check("devices", "training.several_devices"),
        check("compile", "training.compiled", on_request=True),
        check("editors/learned", "editing.learned"),
        check("editors/diffusion", "editing.equals_stock"),
        *(check(f"rates/{name}", "speed.rate", name) for name in preset_names("backbone")),
        check("speed/training", "speed.beside_reference"),
        check("speed/editing", "editing.beside_stock"),
        check("compile/speed", "speed.compiled", on_request=True),
    ]


def select_checks(only: Sequence[str] = ()) -> list[Check]:
    """The checks and groups with these names or, with none, the usual ones."""
    checks = all_checks()
    if not only:
        return [check for check in checks if not check.on_request]
    known = dict.fromkeys(name for check in checks for name in (check.name.partition("/")[0], check.name))
    names = {choose(name, known, "check") for name in only}
    return [check for check in checks if names & {check.name, check.name.partition("/")[0]}]
