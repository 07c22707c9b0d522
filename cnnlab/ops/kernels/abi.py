"""The part of XLA's C interface that the kernels use, and a check that the installed XLA agrees with it."""

import ctypes
import functools
import re
from pathlib import Path

import jax

MAJOR_VERSION = 0
CONSTANTS = {
    "Extension_Metadata": 1,
    "Error_Code_INVALID_ARGUMENT": 3,
    "Error_Code_RESOURCE_EXHAUSTED": 8,
    "DataType_S64": 5,
    "DataType_U32": 8,
    "DataType_F32": 11,
    "ArgType_BUFFER": 1,
    "RetType_BUFFER": 1,
    "AttrType_ARRAY": 1,
    "ExecutionStage_EXECUTE": 3,
}

_HEAD = "size_t struct_size; InternalExtension* extension_start"
# The structs as the header declares them, without the prefix XLA_FFI_. Each comes after those that it holds.
STRUCTS = {
    "InternalExtension": "size_t struct_size; InternalExtension_Type type; InternalExtension* next",
    "Api_Version": f"{_HEAD}; int major_version; int minor_version",
    "Api": f"{_HEAD}; Api_Version api_version; InternalApi* internal_api",
    "TypeId": "int64_t type_id",
    "Metadata": "size_t struct_size; Api_Version api_version; Handler_Traits traits; TypeId state_type_id",
    "Metadata_Extension": "InternalExtension extension_base; Metadata* metadata",
    "Buffer": f"{_HEAD}; DataType dtype; void* data; int64_t rank; int64_t* dims",
    "Array": "DataType dtype; size_t size; void* data",
    "Args": f"{_HEAD}; int64_t size; ArgType* types; void** args",
    "Rets": f"{_HEAD}; int64_t size; RetType* types; void** rets",
    "Attrs": f"{_HEAD}; int64_t size; AttrType* types; ByteSpan** names; void** attrs",
    "CallFrame": (
        f"{_HEAD}; Api* api; InvokeContext* ctx; ExecutionStage stage; Args args; Rets rets; Attrs attrs; "
        "Future* future"
    ),
    "Error_Create_Args": f"{_HEAD}; char* message; Error_Code errc",
    "Error_Destroy_Args": f"{_HEAD}; Error* error",
    "Future_Create_Args": f"{_HEAD}; Future* future",
    "Future_SetAvailable_Args": f"{_HEAD}; Future* future",
    "ThreadPool_NumThreads_Args": f"{_HEAD}; InvokeContext* ctx; int64_t* num_threads",
    "ThreadPool_Schedule_Args": f"{_HEAD}; InvokeContext* ctx; Task* task; void* data",
}


@functools.cache
def header() -> str:
    """XLA's c_api.h, which comes with jaxlib, without comments, qualifiers and prefixes."""
    path = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h")
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    return re.sub(r"//.*|XLA_FFI_|\bconst |(?<=  )struct ", "", text)


def version() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"#define API_M(?:AJ|IN)OR (\d+)", header())))


def functions() -> list[str]:
    """The names of the functions whose addresses end the struct Api."""
    return re.findall(r"^ +_API_STRUCT_FIELD\((\w+)\);", header(), re.MULTILINE)


def matches_xla() -> bool:
    """Whether the header declares every struct, constant and function as this module does."""
    text = re.sub(r"\s+", " ", re.sub(r"_API_STRUCT_FIELD\(\w+\);", "", header()))
    called = {name.removesuffix("_Args") for name in STRUCTS if name.endswith("_Args")}
    return (
        version()[:1] == (MAJOR_VERSION,)
        and all(f"struct {name} {{ {fields}; }}" in text for name, fields in STRUCTS.items())
        and all(f" {name} = {value}," in text for name, value in CONSTANTS.items())
        and called <= set(functions())
    )


@functools.cache
def layout(struct: str) -> type[ctypes.Structure]:
    """The struct as ctypes lays it out."""
    fields = []
    for declaration in STRUCTS[struct].split("; "):
        kind, name = declaration.split()
        member: type
        if kind.endswith("*"):
            member = ctypes.c_void_p
        elif kind in STRUCTS:
            member = layout(kind)
        elif kind in ("size_t", "int64_t"):
            member = ctypes.c_int64
        else:  # An int or an enum.
            member = ctypes.c_int32
        fields.append((name, member))
    return type(struct, (ctypes.Structure,), {"_fields_": fields})
