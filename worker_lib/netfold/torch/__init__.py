"""netfold for PyTorch. Importing this registers the "netfold" backend, if torch has not."""

from netfold._autoload import register
from netfold.torch.hook import HookState, allreduce_hook

__all__ = ["HookState", "allreduce_hook"]

register()
