#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

namespace zubda::server {

/// A lock that is given in the order of asking, and for which a request stops waiting when its client leaves.
class Turns {
 public:
  class Turn {
   public:
    /// Waits, or throws Interrupted.
    explicit Turn(Turns& turns);
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn();

   private:
    Turns& turns_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable moved_;
  std::list<const Turn*> line_;
};

}  // namespace zubda::server
