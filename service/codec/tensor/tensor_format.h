#pragma once

#include <cstdint>

namespace sparseprep {

// The tensor encodings that a message's receiver accepts. The default is raw, at full width.
class TensorFormat {
 public:
  // `encoding` is a valid v1::Encoding.
  void Accept(int encoding) { encodings_ |= uint32_t{1} << encoding; }
  bool Accepts(int encoding) const { return (encodings_ >> encoding & 1) != 0; }

  void set_typed(bool typed) { typed_ = typed; }
  bool typed() const { return typed_; }

  // Whether the accepted encodings apply to shared memory, for int64 tensors and for lengths.
  void set_narrow_when_shared(bool narrow) { narrow_when_shared_ = narrow; }
  bool narrow_when_shared() const { return narrow_when_shared_; }

  // Returns whether int64 ids that are stored in 32 bits can be sent without widening.
  bool AcceptsNarrowIds() const;
  // Likewise for lengths that are stored in one byte.
  bool AcceptsNarrowLengths() const;

 private:
  uint32_t encodings_ = 0;
  bool typed_ = false;
  bool narrow_when_shared_ = false;
};

}  // namespace sparseprep
