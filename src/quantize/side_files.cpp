#include "quantize/side_files.h"

#include "store/support_files.h"

namespace zubda {

void write_side_files(OutputFolder& output, const Path& original, const Json& report) {
  for (const std::string& name : choose_support_files(list_model_folder(original)))
    output.copy(original / name, name);
  const File file = output.create(std::string(kQuantizationReportName));
  const std::string text = report.dump(2) + "\n";
  file.write_at(0, std::as_bytes(std::span(text)));
  file.sync();
}

}  // namespace zubda
