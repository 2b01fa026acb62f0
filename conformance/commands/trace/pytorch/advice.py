"""The remedy for an operator at which two runs diverge."""

from conformance.commands.trace.entries import Launch

_ADVICE = {
    "generator": (
        "Call torch.manual_seed(N) before this line, or manual_seed(N) on the torch.Generator that it is "
        "given, and let no other thread draw from that generator."
    ),
    "origin": (
        "Call torch.use_deterministic_algorithms(True), which makes PyTorch use a deterministic algorithm or "
        "raise an error, and keep the device, PyTorch's release and torch.set_num_threads(N) the same."
    ),
    "unset": (
        "Write every element before this line reads it, or make the tensor with torch.zeros: torch.empty, "
        "its like and resize_ leave memory uninitialised."
    ),
    "host": (
        "This input came from outside PyTorch's operators: seed Python's random and NumPy, set "
        "PYTHONHASHSEED, and look for clocks, unsorted file lists and threads that share the data."
    ),
}
_OF_A_CONVOLUTION = (
    "Call torch.use_deterministic_algorithms(True), set torch.backends.cudnn.benchmark = False so that no "
    "algorithm is chosen by timing, and keep the device, PyTorch's release and torch.set_num_threads(N) the "
    "same."
)
_OF_AN_EXTENSION = (
    "This operator is not PyTorch's own, so torch.use_deterministic_algorithms need not reach it: look in "
    "its code for atomics, unwritten outputs and random numbers of its own."
)


def advice_for(launch: Launch, kind: str) -> str:
    """Gives the remedy in a sentence. The kind is "generator", "origin", "unset" or "host"."""
    if kind == "origin" and not launch.name.startswith("aten."):
        return _OF_AN_EXTENSION
    if kind == "origin" and "convolution" in launch.name:
        return _OF_A_CONVOLUTION
    return _ADVICE[kind]
