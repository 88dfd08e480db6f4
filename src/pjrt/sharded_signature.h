#pragma once

#include <string>

#include "ir/module.h"

namespace reprise::pjrt {

// JAX learns how arguments and results are sharded only from a program's "optimized" form. This is
// a module with those of one that has been through keep_local_shards, and with no work in it.
std::string sharded_signature(const Module& module);

}  // namespace reprise::pjrt
