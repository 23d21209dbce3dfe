"""Accuracy, group fairness and counterfactual fairness of any model's predictions. Needs no torch.

The package is callable, so `from cfvision import audit; audit(frame)` calls `cfvision.audit.audit`.
"""

import sys
from types import ModuleType
from typing import Any

from cfvision.audit.reading.columns import read_predictions
from cfvision.audit.result import AuditResult, audit

__all__ = ["audit", "read_predictions"]


class _CallableModule(ModuleType):
    def __call__(self, *args: Any, **kwargs: Any) -> AuditResult:
        return audit(*args, **kwargs)


sys.modules[__name__].__class__ = _CallableModule
