#pragma once

#include <memory>
#include <string>

#include "device/communicator.h"

namespace reprise::host {

std::string new_transport_id();
// Sums are made in the order of the group, so they have the same bits on every rank and every run.
std::unique_ptr<Transport> open_transport(const Membership& membership);

}  // namespace reprise::host
