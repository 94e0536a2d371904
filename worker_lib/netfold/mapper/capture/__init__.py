"""From a torch module to a graph, and from a graph's operators back to modules that run."""

from netfold.mapper.capture.models import load_model
from netfold.mapper.capture.profiling import Roofline, profile_model

__all__ = ["Roofline", "load_model", "profile_model"]
