#include "server/models/encoder_tenant.h"

#include "meter/charge.h"

namespace zubda::server {

EncoderTenant::EncoderTenant(std::unique_ptr<EncoderService> service, const Path& folder, bool embeds,
                             bool classifies)
    : Tenant(service->name), service_(std::move(service)), embeds_(embeds), classifies_(classifies) {
  home = folder;
  state = State::kLoaded;
  is_pinned = true;
  service_->count_in(embedded);
}

EncoderTenant::EncoderTenant(std::string own_name, const Path& path, Runtime& runtime, std::string isa,
                             const EnergyAccount& energy)
    : Tenant(std::move(own_name)) {
  constexpr uint64_t kGraphBytes = 8'000'000;
  const std::unique_ptr<const ModelSource> source = open_source(path);
  const encoders::Model model = encoders::Model::open(*source);
  home = model.config.folder;
  classifies_ = model.config.classifies;
  takes_pictures_ = model.graph.takes_images();
  fitness_to_embed_ = takes_pictures_ ? 0 : classifies_ ? 1 : source->has("modules.json") ? 3 : 2;
  session_bytes_ = encoders::Session::ample_bytes(model, isa, runtime.pool.size());
  source_bytes_ = kGraphBytes + 2 * Tokenizer::usual_bytes(*source);
  load_ = [this, path, &runtime, isa = std::move(isa), &energy] {
    const meter::Charge charge(&energy.meter, "load");
    auto service = std::make_unique<EncoderService>(name, encoders::Model::open(*open_source(path)), runtime,
                                                    encoders::SessionOptions{isa, 0, session_bytes_}, energy);
    service->give_back_reservation();
    service->count_in(embedded);
    return service;
  };
}

}  // namespace zubda::server
