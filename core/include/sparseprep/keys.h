#pragma once

#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sparseprep {

// An immutable list of feature names. Copies share the names and compare equal in constant time, so
// batches with the same keys should use copies of one list.
class Keys {
 public:
  using value_type = std::string;
  using const_iterator = std::vector<std::string>::const_iterator;

  Keys() : Keys(std::vector<std::string>()) {}
  Keys(std::initializer_list<std::string> names) : Keys(std::vector<std::string>(names)) {}
  explicit Keys(std::vector<std::string> names)
      : names_(std::make_shared<const std::vector<std::string>>(std::move(names))) {}

  size_t size() const { return names_->size(); }
  bool empty() const { return names_->empty(); }
  const std::string& operator[](size_t index) const { return (*names_)[index]; }
  const_iterator begin() const { return names_->begin(); }
  const_iterator end() const { return names_->end(); }

  friend bool operator==(const Keys& a, const Keys& b) {
    return a.names_ == b.names_ || *a.names_ == *b.names_;
  }

 private:
  std::shared_ptr<const std::vector<std::string>> names_;
};

// Returns untrusted `text` quoted, escaped and truncated, for an error message or a log line.
std::string Quote(std::string_view text);

}  // namespace sparseprep
