"""From a kernel's definition to a built-in function of Python."""

import ctypes
import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from llvmlite import ir

from kerncheck.simd.control import tracing_into
from kerncheck.simd.machine_code import address_of
from kerncheck.simd.memory import BYTE_POINTER, Pointer
from kerncheck.simd.parameters import Definition, Float, Input, Int, Output
from kerncheck.simd.values import Value, builder, external, f64, i64, ir_type, u64

_OBJECT, _INT, _WORD, _VOID = BYTE_POINTER, ir.IntType(32), ir_type(i64), ir.VoidType()
_NULL = ir.Constant(_OBJECT, None)
_METH_FASTCALL = 0x80
_PYBUF_WRITABLE, _PYBUF_STRIDES = 0x01, 0x18
_PY_BUFFER = ir.ArrayType(BYTE_POINTER, 11)
"""Room for a `Py_buffer`, which starts with the address."""


def compile_kernel(definition: Definition, constants: tuple[Any, ...]) -> Callable[..., Any]:
    """The cache knows it by its IR. So no edit, in whichever file, can leave stale code behind."""
    parameters = list(inspect.signature(definition, eval_str=True).parameters.values())
    readers = [_READERS[parameter.annotation] for parameter in parameters[len(constants) :]]
    maker = _maker(_wrapped(partial(definition, *constants), readers), definition.__name__)
    address = address_of(lambda: maker, str(maker.module), optimisation=3)
    built_in: Callable[..., Any] = ctypes.PYFUNCTYPE(ctypes.py_object)(address)()
    return built_in


def _wrapped(definition: Definition, readers: Sequence[Callable[[Any], Pointer | Value]]) -> Any:
    """A function of the kind that CPython calls with an array of objects, and their count."""
    signature = ir.FunctionType(_OBJECT, [_OBJECT, _OBJECT.as_pointer(), _WORD])
    function = ir.Function(ir.Module(), signature, "kernel")
    function.linkage = "internal"
    _, objects, count = function.args
    with tracing_into(function) as b:
        with b.if_then(b.icmp_signed("!=", count, _WORD(len(readers))), likely=False):
            external("PyErr_BadArgument", _INT)
            b.ret(_NULL)
        arguments = [read(b.load(b.gep(objects, [_WORD(at)]))) for at, read in enumerate(readers)]
        thread = external("PyEval_SaveThread", BYTE_POINTER)
        results = definition(*arguments) or ()
        external("PyEval_RestoreThread", _VOID, thread)
        returned = external("PyTuple_New", _OBJECT, _WORD(len(results)))
        for at, result in enumerate(results):
            external("PyTuple_SetItem", _INT, returned, _WORD(at), _boxed(result))
        b.ret(returned)
    return function


def _maker(function: Any, name: str) -> Any:
    """A function that returns a Python object for `function`, from a `PyMethodDef` beside it."""

    def stored(fields: Any) -> Any:
        variable = ir.GlobalVariable(module, fields.type, module.get_unique_name("method"))
        variable.initializer, variable.linkage = fields, "internal"
        return variable

    module, text = function.module, bytearray(f"{name}\0".encode())
    label = stored(ir.Constant(ir.ArrayType(ir.IntType(8), len(text)), text))
    method = stored(ir.Constant.literal_struct([label, function, _INT(_METH_FASTCALL), _NULL]))
    maker = ir.Function(module, ir.FunctionType(_OBJECT, []), "maker")
    with tracing_into(maker) as b:
        b.ret(external("PyCFunction_NewEx", _OBJECT, method, _NULL, _NULL))
    return maker


def _array(flags: int, given: Any) -> Pointer:
    """Only its address, so one kernel serves every rank and layout, and formats such as bf16."""
    b = builder.get()
    with b.goto_entry_block():
        view = b.alloca(_PY_BUFFER)
    status = external("PyObject_GetBuffer", _INT, given, view, _INT(flags))
    _leave_if(b.icmp_signed("!=", status, _INT(0)))
    address = b.load(b.gep(view, [_INT(0), _INT(0)]))
    external("PyBuffer_Release", _VOID, view)  # The call's arguments keep the array alive.
    return Pointer(address)


def _int(given: Any) -> Value:
    whole = external("PyNumber_Long", _OBJECT, given)
    _leave_if(builder.get().icmp_unsigned("==", whole, _NULL))
    value = external("PyLong_AsLongLong", _WORD, whole)
    external("Py_DecRef", _VOID, whole)
    return _checked(Value(value, i64))


def _float(given: Any) -> Value:
    return _checked(Value(external("PyFloat_AsDouble", ir_type(f64), given), f64))


def _checked(value: Value) -> Value:
    _leave_if(builder.get().icmp_unsigned("!=", external("PyErr_Occurred", _OBJECT), _NULL))
    return value


def _leave_if(has_raised: Any) -> None:
    with builder.get().if_then(has_raised, likely=False):
        builder.get().ret(_NULL)


def _boxed(result: Value) -> Any:
    constructor, dtype = _CONSTRUCTORS[result.dtype.kind]
    return external(constructor, _OBJECT, result.to(dtype).ir)


_READERS: dict[Any, Callable[[Any], Pointer | Value]] = {
    Input: partial(_array, _PYBUF_STRIDES),
    Output: partial(_array, _PYBUF_STRIDES | _PYBUF_WRITABLE),
    Int: _int,
    Float: _float,
}
_CONSTRUCTORS = {
    "b": ("PyBool_FromLong", i64),
    "i": ("PyLong_FromLongLong", i64),
    "u": ("PyLong_FromUnsignedLongLong", u64),
    "f": ("PyFloat_FromDouble", f64),
}
