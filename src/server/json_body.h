#pragma once

#include "base/function_ref.h"
#include "server/exchange.h"
#include "server/request_fields.h"

// JSON in and out, within a request's share of memory.
namespace zubda::server {

/// Reads the body, and gives its fields to `read`. What `read` builds may be many times the body's size, so a
/// request that outgrows a small share begins again, in its turn, with most of the memory for requests.
void read_json(const Request& request, FunctionRef<void(const RequestFields&)> read);

/// Sends `json` in pieces, between two texts. False if the client is gone.
bool send_json(const Send& send, std::string before, const Json& json, std::string_view after);

/// A response that is printed as it is sent, unless it is short. `owners` keep alive what `json` is generated
/// from.
Response json_response(Json json, std::vector<std::shared_ptr<const void>> owners = {});

}  // namespace zubda::server
