#pragma once

#include "meter/pages/page.h"
#include "meter/report.h"

namespace zubda::meter {

/// One metered run, or a server's time so far.
struct Run {
  std::string subject;  ///< A command, or what was served.
  std::string started;
  Usage usage;
  Chart power;
  Work work = {};
  /// Of a server, which is there all month: the part of `usage` that went into requests.
  std::optional<Usage> serving = {};
  std::optional<uint64_t> monthly_requests = {};
  bool is_service = false;  ///< Another's process, which is there all month too.
  int exit_status = 0;
};

/// Now, in UTC, as 2026-01-31T12:00:00Z.
std::string time_stamp();
Page run_page(const Run& run, const Site& site);

}  // namespace zubda::meter
