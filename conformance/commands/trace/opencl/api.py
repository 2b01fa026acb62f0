"""The OpenCL calls that the recorder watches or makes, with their places in the ICD table and parameters."""

_WAITS = "count waits event"
_RECT = "origin other_origin region row_pitch slice_pitch other_row_pitch other_slice_pitch"
_QUERY = "query room value size"

_TABLE = {
    "clGetPlatformInfo": (1, f"platform {_QUERY}"),
    "clGetDeviceIDs": (2, "platform device_type"),
    "clGetDeviceInfo": (3, f"device {_QUERY}"),
    "clCreateContextFromType": (5, "properties device_type"),
    "clCreateCommandQueue": (9, ""),
    "clGetCommandQueueInfo": (12, f"queue {_QUERY}"),
    "clCreateBuffer": (14, "context flags size host"),
    "clCreateImage2D": (15, "context flags format width height row_pitch host"),
    "clCreateImage3D": (16, "context flags format width height depth row_pitch slice_pitch host"),
    "clRetainMemObject": (17, "handle"),
    "clReleaseMemObject": (18, "handle"),
    "clGetImageInfo": (21, f"mem {_QUERY}"),
    "clGetSamplerInfo": (25, f"sampler {_QUERY}"),
    "clCreateProgramWithSource": (26, "context count strings lengths"),
    "clCreateProgramWithBinary": (27, ""),
    "clRetainProgram": (28, "handle"),
    "clReleaseProgram": (29, "handle"),
    "clBuildProgram": (30, "program count devices options"),
    "clCreateKernel": (34, "program"),
    "clCreateKernelsInProgram": (35, "program count kernels made"),
    "clRetainKernel": (36, "handle"),
    "clReleaseKernel": (37, "handle"),
    "clSetKernelArg": (38, "kernel index size value"),
    "clGetKernelInfo": (39, f"kernel {_QUERY}"),
    "clWaitForEvents": (41, "count waits"),
    "clGetEventInfo": (42, f"handle {_QUERY}"),
    "clFinish": (47, "queue"),
    "clEnqueueReadBuffer": (48, f"queue mem blocking offset size host {_WAITS}"),
    "clEnqueueWriteBuffer": (49, f"queue mem blocking offset size host {_WAITS}"),
    "clEnqueueCopyBuffer": (50, f"queue mem other offset other_offset size {_WAITS}"),
    "clEnqueueReadImage": (51, f"queue mem blocking origin region host_row host_slice host {_WAITS}"),
    "clEnqueueWriteImage": (52, f"queue mem blocking origin region host_row host_slice host {_WAITS}"),
    "clEnqueueCopyImage": (53, f"queue mem other origin other_origin region {_WAITS}"),
    "clEnqueueCopyImageToBuffer": (54, f"queue mem other origin region other_offset {_WAITS}"),
    "clEnqueueCopyBufferToImage": (55, f"queue mem other offset other_origin region {_WAITS}"),
    "clEnqueueMapBuffer": (56, f"queue mem blocking map_flags offset size {_WAITS}"),
    "clEnqueueMapImage": (57, f"queue mem blocking map_flags origin region host_row host_slice {_WAITS}"),
    "clEnqueueUnmapMemObject": (58, f"queue mem host {_WAITS}"),
    "clEnqueueNDRangeKernel": (59, f"queue kernel dimensions offset threads group {_WAITS}"),
    "clEnqueueTask": (60, f"queue kernel {_WAITS}"),
    "clEnqueueNativeKernel": (61, ""),
    "clEnqueueMarker": (62, "queue event"),
    "clEnqueueWaitForEvents": (63, "queue count waits"),
    "clEnqueueBarrier": (64, "queue"),
    "clGetExtensionFunctionAddress": (65, "name"),
    "clEnqueueAcquireGLObjects": (72, ""),
    "clSetEventCallback": (81, "handle"),
    "clCreateSubBuffer": (82, "mem flags kind region"),
    "clCreateUserEvent": (84, ""),
    "clSetUserEventStatus": (85, "handle"),
    "clEnqueueReadBufferRect": (86, f"queue mem blocking {_RECT} host {_WAITS}"),
    "clEnqueueWriteBufferRect": (87, f"queue mem blocking {_RECT} host {_WAITS}"),
    "clEnqueueCopyBufferRect": (88, f"queue mem other {_RECT} {_WAITS}"),
    "clCreateImage": (96, "context flags format description host"),
    "clCreateProgramWithBuiltInKernels": (97, ""),
    "clCompileProgram": (98, "program device_count devices options count headers names"),
    "clLinkProgram": (99, "context device_count devices options count programs"),
    "clGetKernelArgInfo": (101, f"kernel index {_QUERY}"),
    "clEnqueueFillBuffer": (102, f"queue mem pattern pattern_size offset size {_WAITS}"),
    "clEnqueueFillImage": (103, f"queue mem colour origin region {_WAITS}"),
    "clEnqueueMigrateMemObjects": (104, f"queue mem_count mems flags {_WAITS}"),
    "clEnqueueMarkerWithWaitList": (105, f"queue {_WAITS}"),
    "clEnqueueBarrierWithWaitList": (106, f"queue {_WAITS}"),
    "clGetExtensionFunctionAddressForPlatform": (107, "platform name"),
    "clEnqueueAcquireEGLObjectsKHR": (120, ""),
    "clCreateCommandQueueWithProperties": (123, ""),
    "clCreatePipe": (124, ""),
    "clEnqueueSVMFree": (128, ""),
    "clEnqueueSVMMemcpy": (129, ""),
    "clEnqueueSVMMemFill": (130, ""),
    "clEnqueueSVMMap": (131, ""),
    "clEnqueueSVMUnmap": (132, ""),
    "clSetKernelArgSVMPointer": (134, ""),
    "clSetKernelExecInfo": (135, ""),
    "clCloneKernel": (137, "kernel"),
    "clCreateProgramWithIL": (138, ""),
    "clEnqueueSVMMigrateMem": (139, ""),
    "clCreateBufferWithProperties": (146, "context properties flags size host"),
    "clCreateImageWithProperties": (147, "context properties flags format description host"),
}

ENTRIES = {name: entry for name, (entry, _) in _TABLE.items()}
NAMES = {entry: name for name, entry in ENTRIES.items()}
PARAMETERS = {name: {p: n for n, p in enumerate(words.split())} for name, (_, words) in _TABLE.items()}
# These are of 32 bits, and the rest of their word is whatever lay there.
NARROW = frozenset(("blocking", "count", "dimensions", "index", "query"))

PLATFORM_NAME = 0x0902
DEVICE_TYPE, DEVICE_MAX_WORK_GROUP_SIZE, DEVICE_NAME = 0x1000, 0x1004, 0x102B
DRIVER_VERSION, DEVICE_PLATFORM, DEVICE_TYPE_ALL = 0x102D, 0x1031, 0xFFFFFFFF
QUEUE_DEVICE, QUEUE_PROPERTIES, QUEUE_OUT_OF_ORDER, QUEUE_ON_DEVICE = 0x1091, 0x1093, 1, 4
MEM_HOST_LIMITS = 7 << 7
IMAGE_FORMAT, IMAGE_ELEMENT_SIZE, IMAGE_WIDTH, IMAGE_HEIGHT = 0x1110, 0x1111, 0x1114, 0x1115
IMAGE_DEPTH, IMAGE_ARRAY_SIZE = 0x1116, 0x1117
SAMPLER_NORMALIZED, SAMPLER_ADDRESSING, SAMPLER_FILTER = 0x1152, 0x1153, 0x1154
MAP_READ, MAP_WRITES = 1, 6
KERNEL_NAME, KERNEL_NUM_ARGS = 0x1190, 0x1191
ARG_ADDRESS, ARG_ACCESS, ARG_TYPE, ARG_QUALIFIERS, ARG_NAME = range(0x1196, 0x119B)
ADDRESS_GLOBAL, ADDRESS_LOCAL, ADDRESS_CONSTANT = range(0x119B, 0x119E)
ACCESS_READ_ONLY, QUALIFIER_CONST = 0x11A0, 1
EVENT_STATUS = 0x11D3
