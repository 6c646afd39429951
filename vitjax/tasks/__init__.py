"""What the systems that do one job share: data, losses, the metric and the picture."""

from vitjax.tasks.objective import Objective, Scope, Term
from vitjax.tasks.task import Batch, Network, Result, Task

__all__ = ["Batch", "Network", "Objective", "Result", "Scope", "Task", "Term"]
