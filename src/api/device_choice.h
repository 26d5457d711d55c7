#pragma once

#include "backend/gpu/devices.h"
#include "engine/options.h"

namespace zubda::api {

/// Which GPU a model goes on, if any.
class DeviceChoice {
 public:
  /// Refuses options that do not go together. Then gives `engine` the device, once it has passed its check.
  void open(RuntimeOptions& limits, EngineOptions& engine) const;
  /// For one of several processes on this host. Unless the name has a number, they take the devices in turn.
  void take_turn(size_t turn, size_t processes);

  std::optional<gpu::DeviceName> name;

 private:
  size_t sharers_ = 1;
};

}  // namespace zubda::api
