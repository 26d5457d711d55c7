#pragma once

#include <stdexcept>

namespace zubda {

/// Every failure that Zubda reports. what() is one line that names the cause and the way out.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A flag or an argument is wrong, whatever the files hold.
class UsageError : public Error {
 public:
  using Error::Error;
};

/// The user stopped the work.
class Interrupted : public Error {
 public:
  Interrupted() : Error("interrupted") {}
};

}  // namespace zubda
