// Stand-ins for pybind11 and TORCH_LIBRARY, which hand each definition to `definitions.py`.
#pragma once
#include <functional>

#include "tensor.h"

namespace kerncheck {

using Body = std::function<Object(const Object&)>;

// Runs C++ for Python, and gives it any exception.
inline PyObject* guarded(const std::function<Object()>& work) {
  try {
    try {
      return Py_NewRef(work().get());
    } catch (const PythonError&) {
      throw;
    } catch (const Mismatch&) {
      Py_RETURN_NOTIMPLEMENTED;
    } catch (const c10::Error& error) {
      call(bridge(), "refuse", error.what_without_backtrace());
    } catch (const std::exception& error) {
      call(bridge(), "refuse", error.what());
    } catch (...) {
      call(bridge(), "refuse", "an exception that is no std::exception");
    }
  } catch (const PythonError& error) {
    PyErr_SetObject((PyObject*)Py_TYPE(error.raised.get()), error.raised.get());
  }
  return nullptr;
}

// A function of Python's. It gives `NotImplemented` for arguments that do not suit it.
template <class Result, class... T>
Object exported(std::function<Result(T...)> function) {
  static PyMethodDef method = {
      "function",
      [](PyObject* body, PyObject* arguments) {
        auto& run = *static_cast<Body*>(PyCapsule_GetPointer(body, nullptr));
        return guarded([&] { return run(Object::borrowed(arguments)); });
      },
      METH_VARARGS};
  auto returning = [function](auto&... values) {
    if constexpr (std::is_void_v<Result>)
      return function(values...), Object();
    else
      return to_python(function(values...));
  };
  auto body = new Body([returning](const Object& arguments) {
    return spread<T...>(returning, arguments, std::index_sequence_for<T...>());
  });
  Object capsule = Object::checked(PyCapsule_New(body, nullptr, nullptr));
  Object made = Object::checked(PyCFunction_New(&method, capsule.get()));
  return tuple_of(made, std::vector<std::string>{schema_name<T>()...});
}

template <class T>
constexpr bool is_in_schemas = !std::is_arithmetic_v<T> || std::is_same_v<T, int64_t> ||
    std::is_same_v<T, int8_t> || std::is_same_v<T, bool> || std::is_same_v<T, double>;

// The same for an operator, whose types torch restricts.
template <class Result, class... T>
Object kernel(std::function<Result(T...)> function) {
  static_assert((is_in_schemas<Result> && ... && is_in_schemas<std::decay_t<T>>),
                "torch rejects int and float in an operator; use int64_t and double");
  return exported(function);
}

// Filled as the library loads, and run once Python asks.
using Definition = void (*)(const Object&);
inline std::vector<Definition>& definitions() {
  static std::vector<Definition> all;
  return all;
}

extern "C" __attribute__((used)) inline PyObject* kerncheck_define(PyObject* target) {
  return guarded([&] {
    for (Definition define : definitions()) define(Object::borrowed(target));
    return Object();
  });
}

}  // namespace kerncheck

#define KERNCHECK_DEFINITION(Type, variable, body, ...)                               \
  static void body(Type& variable);                                                   \
  static const bool C10_CONCATENATE(body, _is_listed) =                               \
      (kerncheck::definitions().push_back([](const kerncheck::Object& target) {       \
        Type it{target, ##__VA_ARGS__};                                               \
        body(it);                                                                     \
      }),                                                                             \
       true);                                                                         \
  void body(Type& variable)

namespace pybind11 {

struct arg {
  explicit arg(const char* name) : name(name) {}
  template <class T>
  arg& operator=(const T& value) { return fallback = {kerncheck::to_python(value)}, *this; }
  const char* name;
  std::vector<kerncheck::Object> fallback;  // Its default, if it has one.
};

inline kerncheck::Object none() { return {}; }

// The stand-in Tensor needs the interpreter's lock throughout.
struct gil_scoped_release {};
template <class...>
struct call_guard {};

struct module_ {
  template <class Function, class... Extra>
  module_& def(const char* name, Function function, const Extra&... extras) {
    std::vector<kerncheck::Object> named;
    auto add = [&](const auto& it) {
      if constexpr (std::is_same_v<decltype(it), const arg&>)
        named.push_back(kerncheck::tuple_of(it.name, it.fallback));
    };
    (add(extras), ...);
    call(target, "add_function", name, kerncheck::exported(std::function(function)), named);
    return *this;
  }
  std::string& doc() { return text; }

  kerncheck::Object target;
  std::string text;
};
using module = module_;

}  // namespace pybind11
namespace py = pybind11;

#define PYBIND11_MODULE(name, m) KERNCHECK_DEFINITION(py::module_, m, kerncheck_module)

namespace torch {

template <class Function>
Function wrap_pybind_function(Function function) { return function; }

struct Library {
  Library& def(const char* schema) { return call(target, "define", space, schema), *this; }
  template <class Function>
  Library& def(const char* schema, Function function) {
    return define(schema, std::function(function));
  }
  template <class Function>
  Library& impl(const char* name, Function function) { return implement(name, key, function); }
  template <class Function>
  Library& impl(const char* name, DeviceType device, Function function) {
    return implement(name, DeviceTypeName(device), function);
  }
  template <class Function>
  Library& impl(const char* name, DispatchKey given, Function function) {
    return implement(name, toString(given), function);
  }
  Library& set_python_module(const char*) { return *this; }

  template <class Result, class... T>
  Library& define(const char* schema, std::function<Result(T...)> function) {
    using kerncheck::schema_name;
    call(target, "define", space, schema, std::vector<std::string>{schema_name<T>()...},
         schema_name<Result>());
    return impl(schema, function);
  }
  template <class Function>
  Library& implement(const char* name, const std::string& where, Function function) {
    call(target, "implement", space, name, where, kerncheck::kernel(std::function(function)));
    return *this;
  }

  kerncheck::Object target;
  const char *space, *key;
};

}  // namespace torch

#define TORCH_LIBRARY_IMPL(space, key, m) \
  KERNCHECK_DEFINITION(torch::Library, m, C10_CONCATENATE(kerncheck_library_, __COUNTER__), #space, #key)
#define TORCH_LIBRARY(space, m) TORCH_LIBRARY_IMPL(space, , m)
#define TORCH_LIBRARY_FRAGMENT(space, m) TORCH_LIBRARY(space, m)
#define TORCH_FN(function) function
