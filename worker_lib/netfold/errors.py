"""The errors that netfold raises on purpose. Each message says what to do next."""


class NetfoldError(RuntimeError):
    """Something could not be done. The command line prints it and exits with 1."""


class InputError(NetfoldError, ValueError):
    """A file, a setting or an argument is wrong. The command line prints it and exits with 2."""


class CollectiveError(NetfoldError):
    """An all-reduce cannot finish. Its tensor holds a mix of sums and inputs."""
