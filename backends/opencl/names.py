"""Our names for OpenCL's types and classes of device. This needs no driver, and no PyOpenCL."""

from conformance.backends.interface import DeviceClass

ELEMENTS = {"char": "i8", "short": "i16", "int": "i32", "long": "i64"}
ELEMENTS |= {f"u{name}": f"u{element[1:]}" for name, element in ELEMENTS.items()}
ELEMENTS |= {"half": "f16", "float": "f32", "double": "f64"}

_CLASSES: dict[int, DeviceClass] = {1 << 1: "cpu", 1 << 2: "gpu", 1 << 3: "accelerator"}


def class_of(device_type: int) -> DeviceClass:
    """Reads CL_DEVICE_TYPE. A simulator claims every class at once, and must not pass for a GPU."""
    classes = [name for bit, name in _CLASSES.items() if device_type & bit]
    return classes[0] if len(classes) == 1 else "emulated" if classes else "unknown"
