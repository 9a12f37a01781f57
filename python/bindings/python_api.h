// Helpers for the C APIs of Python and NumPy. NumPy's reads and creates an array with less overhead
// than the buffer protocol.
#pragma once

#include <nanobind/nanobind.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <type_traits>
#include <vector>

// The table of NumPy's functions is shared by all files. module.cc defines and fills it.
#define PY_ARRAY_UNIQUE_SYMBOL sparseprep_numpy_api
#ifndef SPARSEPREP_DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#define NPY_NO_DEPRECATED_API NPY_1_23_API_VERSION
#define NPY_TARGET_VERSION NPY_1_23_API_VERSION
#include <numpy/arrayobject.h>

namespace sparseprep {

namespace nb = nanobind;

template <class T>
inline constexpr int kNumpyType = std::is_same_v<T, float>     ? NPY_FLOAT32
                                  : std::is_same_v<T, uint8_t> ? NPY_UINT8
                                  : std::is_same_v<T, int32_t> ? NPY_INT32
                                                               : NPY_INT64;

// Takes ownership of what a function of the C API returned, or throws its error if that is null.
inline nb::object StealOrThrow(PyObject* object) {
  if (object == nullptr) nb::raise_python_error();
  return nb::steal(object);
}

// The text of a Python name, as a template argument.
template <size_t kSize>
struct Name {
  // NOLINTNEXTLINE(google-explicit-constructor): a string literal converts to it.
  constexpr Name(const char (&literal)[kSize]) { std::copy_n(literal, kSize, text); }
  char text[kSize];
};

// Returns a string that is created once, so that a dict lookup neither allocates nor hashes it.
template <Name kName>
nb::handle Intern() {
  static const nb::handle name = StealOrThrow(PyUnicode_InternFromString(kName.text)).release();
  return name;
}

// The views are valid while `keys`, a list, is unchanged.
inline std::vector<std::string_view> ViewNames(nb::handle keys) {
  std::vector<std::string_view> names(nb::len(keys));
  for (size_t i = 0; i < names.size(); ++i) {
    PyObject* const name = PyList_GetItem(keys.ptr(), i);
    Py_ssize_t size = 0;
    const char* const text = name == nullptr ? nullptr : PyUnicode_AsUTF8AndSize(name, &size);
    if (text == nullptr) nb::raise_python_error();
    names[i] = {text, static_cast<size_t>(size)};
  }
  return names;
}

template <class Names>
nb::list ToList(const Names& names) {
  nb::list list;
  for (const auto& name : names) list.append(nb::str(name.data(), name.size()));
  return list;
}

inline PyArrayObject* AsNumpyArray(nb::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}

}  // namespace sparseprep
