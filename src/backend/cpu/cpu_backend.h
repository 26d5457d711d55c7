#pragma once

#include <memory>

#include "backend/backend.h"
#include "backend/cpu/instruction_sets.h"
#include "base/thread_pool.h"

namespace zubda {

/// The pool must outlive the back end.
std::unique_ptr<Backend> make_cpu_backend(cpu::InstructionSet instruction_set, ThreadPool& pool);

}  // namespace zubda
