#include "service/cli/flags.h"

#include <cstdlib>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

namespace sparseprep {

// CLI11's own `envname` reads the variables of every command, not just the chosen one, and in later
// versions ignores a value that fails its check.
void AddEnvironmentVariables(CLI::App& command) {
  command.parse_complete_callback([options = command.get_options(), help = command.get_help_ptr()] {
    for (CLI::Option* option : options) {
      if (option == help || option->get_lnames().empty() || !option->empty()) continue;
      const std::string name = absl::StrReplaceAll(option->get_lnames().front(), {{"-", "_"}});
      const std::string variable = "SPARSEPREP_" + absl::AsciiStrToUpper(name);
      const char* value = std::getenv(variable.c_str());
      if (value == nullptr || *value == '\0') continue;
      try {
        option->add_result(value)->run_callback();
      } catch (const CLI::ParseError& error) {
        throw CLI::ValidationError(variable, error.what());
      }
    }
  });
}

CLI::Validator MakeRangeValidator(double min_value, double max_value) {
  const auto check = [=](const std::string& text) {
    double value = 0;
    if (absl::SimpleAtod(text, &value) && value >= min_value && value <= max_value) {
      return std::string();
    }
    return absl::StrCat(Quote(text), " is not a number from ", min_value, " to ", max_value);
  };
  return {check, ""};
}

void AddDurationOption(CLI::App& command, const char* name, std::chrono::duration<double>& duration,
                       const char* description) {
  const auto store = [&duration](double seconds) {
    duration = std::chrono::duration<double>(seconds);
  };
  command.add_option_function<double>(name, store, description)
      ->check(MakeRangeValidator(0.001, 1e6))
      ->default_str(absl::StrCat(duration.count()))
      ->type_name("SECONDS");
}

}  // namespace sparseprep
