#include "io/arrays/ZarrMetadata.h"

#include "io/Place.h"
#include "io/arrays/Npy.h"

#include <charconv>
#include <nlohmann/json.hpp>

namespace gnnc::runtime::io::zarr {
namespace {

using Json = nlohmann::json;

constexpr int kGraphVersion = 1, kDeepestJson = 64;
constexpr uint64_t kLongestJson = 64 << 20;

/// Parsing takes any depth, but copying recurses.
bool isShallow(const Json &value, int depth) {
  auto isShallowToo = [&](const Json &inner) { return isShallow(inner, depth - 1); };
  return !value.is_structured() ||
         (depth > 0 && std::all_of(value.begin(), value.end(), isShallowToo));
}

/// Python writes these bare, which JSON does not allow.
std::string quoteNonFinite(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWords = {"NaN", "Infinity", "-Infinity"};
  std::string quoted;
  for (bool isInString = false; !text.empty();) {
    const auto *word =
        std::ranges::find_if(kWords, [&](auto each) { return text.starts_with(each); });
    bool isBare = !isInString && word != kWords.end();
    std::string_view token = isBare ? *word : text.substr(0, text[0] == '\\' ? 2 : 1);
    quoted.append(isBare, '"').append(token).append(isBare, '"');
    isInString ^= token == "\"";
    text.remove_prefix(token.size());
  }
  return quoted;
}

Json jsonOf(const ArrayMetadata &array);

/// Null for a name that is not a compressor's which gnnc has.
std::optional<Codec> compressorNamed(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, Codec>, 5> kCompressors = {
      {{"gzip", Codec::Gzip},
       {"zstd", Codec::Zstd},
       {"blosc", Codec::Blosc},
       {"zlib", Codec::Zlib},
       {"lz4", Codec::Lz4}}};
  // Version 3 has no names of its own for some.
  name.remove_prefix(name.starts_with("numcodecs.") ? name.find('.') + 1 : 0);
  for (auto [known, codec] : kCompressors)
    if (name == known)
      return codec;
  return std::nullopt;
}

constexpr const char *kCompressorNames = "blosc, gzip, zstd, zlib or lz4";

class MetadataReader {
public:
  explicit MetadataReader(std::string_view name) : name(name) {}

  Metadata read(const Json &root) const {
    if (root.at("zarr_format") == 2)
      return root.contains("shape") ? Metadata(arrayOfVersion2(root)) : GroupMetadata();
    expect(root.at("zarr_format") == 3, name, "gnnc reads only versions 2 and 3 of Zarr");
    if (root.at("node_type") == "group")
      return group(root);
    expect(root.at("node_type") == "array", name, "it is neither an array nor a group");
    for (const auto &[key, value] : root.items())
      expect(isKnownKey(key) || (value.is_object() && !value.value("must_understand", true)), name,
             "it uses the extension ", excerpt(key), ", which gnnc does not know");
    expect(root.value("storage_transformers", Json()).empty(), name,
           "it uses a storage transformer, which gnnc does not know");
    return array(root);
  }

private:
  static bool isKnownKey(std::string_view key) {
    constexpr std::array kKeys = {
        "zarr_format",         "node_type",  "shape",  "data_type",  "chunk_grid",
        "chunk_key_encoding",  "fill_value", "codecs", "attributes", "dimension_names",
        "storage_transformers"};
    return std::ranges::count(kKeys, key);
  }

  /// An extension is a name, or an object with a name and perhaps a configuration.
  static std::string nameOf(const Json &extension) {
    return extension.is_object() ? extension.at("name") : extension;
  }
  static Json configurationOf(const Json &extension) {
    return extension.is_object() ? extension.value("configuration", Json::object())
                                 : Json::object();
  }

  int64_t count(const Json &number, int64_t least, const char *what) const {
    expect(number.is_number_unsigned() && number.get<int64_t>() >= least, name, what,
           " must be a whole number from ", least, " up, not ", excerpt(number.dump()));
    return number;
  }

  Sizes sizes(const Json &list, int64_t least) const {
    expect(list.is_array(), name, "a shape must be a list");
    Sizes shape;
    for (const Json &size : list)
      shape.push_back(count(size, least, "a size"));
    checkedBytes(shape, 8, name);
    return shape;
  }

  GroupMetadata group(const Json &root) const {
    Json::json_pointer ours("/attributes/gnnc");
    if (!root.contains(ours) || root.at(ours).value("kind", "") != "graph")
      return {.isConsolidated = root.value("consolidated_metadata", Json()).is_object()};
    expect(root.at(ours).at("version") == kGraphVersion, name,
           "a newer gnnc stored this graph; upgrade to read it");
    return {count(root.at(ours).at("num_src_nodes"), 0, "num_src_nodes"),
            root.at(ours).at("arrays")};
  }

  ArrayMetadata array(const Json &root) const {
    ArrayMetadata array;
    std::string type = nameOf(root.at("data_type"));
    const auto *found = std::ranges::find(format::kElementTypes, type, &format::ElementType::name);
    expect(found != format::kElementTypes.end(), name, "it has the type ", excerpt(type),
           ", but gnnc reads only floats of 16 to 64 bits, integers and bools");
    array.type = static_cast<Stored>(found - format::kElementTypes.begin());
    array.fillValue = fillValue(root.at("fill_value"), array.type);
    array.shape = sizes(root.at("shape"), 0);

    auto cellShape = [&](const Json &extension) {
      return chunkShape(configurationOf(extension).at("chunk_shape"), array.shape);
    };
    expect(nameOf(root.at("chunk_grid")) == "regular", name, "its chunk grid is not regular");
    array.tileShape = array.chunkShape = cellShape(root.at("chunk_grid"));

    const Json &keys = root.at("chunk_key_encoding");
    array.hasOldKeys = nameOf(keys) == "v2";
    std::string separator = configurationOf(keys).value("separator", array.hasOldKeys ? "." : "/");
    expect((array.hasOldKeys || nameOf(keys) == "default") &&
               (separator == "/" || separator == "."),
           name, "gnnc does not know how its chunks are named");
    array.separator = separator[0];

    Json codecs = root.at("codecs");
    if (codecs.size() == 1 && nameOf(codecs.at(0)) == "sharding_indexed") {
      array.tileShape = cellShape(codecs[0]);
      for (size_t axis = 0; axis < array.shape.size(); ++axis)
        expect(array.chunkShape[axis] % array.tileShape[axis] == 0, name,
               "its shards are not whole numbers of tiles");
      Json shards = configurationOf(codecs[0]);
      array.sharding = sharding(shards);
      codecs = shards.at("codecs");
    }
    array.encoding = encoding(codecs, array.shape.size());
    checkTileSize(array);
    array.mayOmitTiles = !array.encoding.hasChecksum || !isWrittenByGnnc(root, array);
    return array;
  }

  /// Release 0.1.0 set no attribute, but only gnnc writes exactly its metadata.
  static bool isWrittenByGnnc(const Json &root, const ArrayMetadata &array) {
    Json own = jsonOf(array);
    own.erase("attributes");
    return root.contains(Json::json_pointer("/attributes/gnnc")) || root == own;
  }

  ArrayMetadata arrayOfVersion2(const Json &root) const {
    DenseLayout layout;
    expect(root.at("dtype").is_string(), name, "it holds records, but must hold numbers");
    parseNumpyType(root.at("dtype").get<std::string>(), layout, name);
    ArrayMetadata array{.type = layout.type,
                        .shape = sizes(root.at("shape"), 0),
                        .hasOldKeys = true,
                        .mayOmitTiles = true};
    array.tileShape = array.chunkShape = chunkShape(root.at("chunks"), array.shape);
    checkTileSize(array);
    if (!root.at("fill_value").is_null())
      array.fillValue = fillValue(root.at("fill_value"), array.type);
    std::string separator = root.value("dimension_separator", "."), order = root.at("order");
    expect((separator == "." || separator == "/") && (order == "C" || order == "F"), name,
           "gnnc does not know its order, or how its chunks are named");
    array.separator = separator[0];

    array.encoding = {std::vector<int>(array.shape.size()), layout.isSwapped};
    std::iota(array.encoding.order.begin(), array.encoding.order.end(), 0);
    if (order == "F")
      std::ranges::reverse(array.encoding.order);
    if (Json filters = root.value("filters", Json()); !filters.empty())
      refuse(name, "it has the filter ", excerpt(filters.at(0).at("id").get<std::string>()),
             ", and gnnc reads no filters");
    if (const Json &compressor = root.at("compressor"); !compressor.is_null()) {
      std::string id = compressor.at("id");
      expect(compressorNamed(id).has_value(), name, "it has the compressor ", excerpt(id),
             ", but gnnc reads ", kCompressorNames);
      array.encoding.codec = *compressorNamed(id);
    }
    return array;
  }

  Sizes chunkShape(const Json &list, const Sizes &whole) const {
    // Some writers give an empty axis empty chunks.
    Sizes shape = sizes(list, std::ranges::count(whole, 0) ? 0 : 1);
    expect(shape.size() == whole.size(), name, "its chunks have another number of axes");
    std::ranges::replace(shape, 0, 1);
    return shape;
  }

  void checkTileSize(const ArrayMetadata &array) const {
    expect(checkedBytes(array.tileShape, format::describe(array.type).bytes, name) <= kLargestTile,
           name, "a tile may hold at most ", kLargestTile, " bytes");
  }

  Sharding sharding(const Json &shards) const {
    std::string location = shards.value("index_location", "end");
    Sharding result{encoding(shards.at("index_codecs"), 0), location == "end"};
    expect(result.index.codec == Codec::None && (result.isIndexLast || location == "start"), name,
           "gnnc cannot read its shards' indexes");
    return result;
  }

  Encoding encoding(const Json &codecs, size_t rank) const {
    expect(codecs.is_array(), name, "its codecs must be a list");
    Encoding result{std::vector<int>(rank)};
    std::iota(result.order.begin(), result.order.end(), 0);
    size_t next = 0;
    auto take = [&](std::string_view wanted) {
      bool isNext = next < codecs.size() && nameOf(codecs[next]) == wanted;
      return isNext ? std::optional(configurationOf(codecs[next++])) : std::nullopt;
    };
    if (std::optional<Json> transpose = take("transpose")) {
      expect(std::ranges::is_permutation(sizes(transpose->at("order"), 0), result.order), name,
             "its transposition is no order of its axes");
      result.order = transpose->at("order").get<std::vector<int>>();
    }
    std::optional<Json> bytes = take("bytes");
    if (bytes) {
      std::string endian = bytes->value("endian", "little");
      expect(endian == "little" || endian == "big", name, "its byte order is ", excerpt(endian));
      result.isSwapped = endian == "big";
      if (next < codecs.size() && compressorNamed(nameOf(codecs[next])))
        result.codec = *compressorNamed(nameOf(codecs[next++]));
      result.hasChecksum = take("crc32c").has_value();
    }
    if (next < codecs.size())
      refuse(name, "it has the codec ", excerpt(nameOf(codecs[next])),
             " where gnnc does not read it; a tile's codecs must be: perhaps transpose, bytes, "
             "perhaps ",
             kCompressorNames, ", perhaps crc32c");
    expect(bytes.has_value(), name, "it lacks the codec 'bytes'");
    return result;
  }

  std::array<char, 8> fillValue(const Json &value, Stored type) const {
    using Bytes = std::array<char, 8>;
    if (format::describe(type).kind != format::ElementType::Float) {
      expect(value.is_boolean() || value.is_number_integer(), name, "its fill value is malformed");
      return std::bit_cast<Bytes>(value.is_boolean() ? value.get<bool>() : value.get<uint64_t>());
    }
    std::string word = value.is_string() ? value : "";
    if (uint64_t bits = 0;
        word.starts_with("0x") &&
        std::from_chars(&word[2], &word[word.size()], bits, 16).ec == std::errc())
      return std::bit_cast<Bytes>(bits);
    auto wide = std::bit_cast<Bytes>(word == "NaN"         ? NAN
                                     : word == "Infinity"  ? HUGE_VAL
                                     : word == "-Infinity" ? -HUGE_VAL
                                                           : value.get<double>());
    Box box{static_cast<int64_t>(Stored::F64)};
    setAxes(box, {}, nullptr, nullptr);
    alignas(8) Bytes narrow{};
    expect(place(box, wide.data(), narrow.data(), static_cast<gnnc_dtype_t>(type)), name,
           "its fill value does not fit its type");
    return narrow;
  }

  std::string_view name;
};

Json extension(const char *name, Json configuration) {
  return {{"name", name}, {"configuration", std::move(configuration)}};
}

Json codecsOf(const Encoding &encoding) {
  Json codecs = Json::array({extension("bytes", {{"endian", "little"}})});
  if (encoding.codec == Codec::Gzip)
    codecs.push_back(extension("gzip", {{"level", kGzipLevel}}));
  if (encoding.codec == Codec::Zstd)
    codecs.push_back(extension("zstd", {{"level", kZstdLevel}, {"checksum", false}}));
  if (encoding.hasChecksum)
    codecs.push_back({{"name", "crc32c"}});
  return codecs;
}

Json jsonOf(const ArrayMetadata &array) {
  Json codecs = codecsOf(array.encoding);
  if (array.sharding)
    codecs = Json::array(
        {extension("sharding_indexed", {{"chunk_shape", array.tileShape},
                                        {"codecs", codecs},
                                        {"index_codecs", codecsOf(array.sharding->index)},
                                        {"index_location", "end"}})});
  return {{"zarr_format", 3},
          {"node_type", "array"},
          {"attributes", {{"gnnc", {{"kind", "array"}}}}},
          {"shape", array.shape},
          {"data_type", format::describe(array.type).name},
          {"chunk_grid", extension("regular", {{"chunk_shape", array.chunkShape}})},
          {"chunk_key_encoding", extension("default", {{"separator", "/"}})},
          {"fill_value", array.type == Stored::Bool ? Json(false) : Json(0)},
          {"codecs", codecs}};
}

Json jsonOf(const GroupMetadata &group) {
  Json ours = {{"kind", "graph"},
               {"version", kGraphVersion},
               {"num_src_nodes", *group.graphSources},
               {"arrays", group.members}};
  return {{"zarr_format", 3}, {"node_type", "group"}, {"attributes", {{"gnnc", ours}}}};
}

} // namespace

std::string ArrayMetadata::keyOf(const Point &chunk) const {
  std::string key = hasOldKeys ? "" : "c";
  for (size_t axis = 0; axis < shape.size(); ++axis)
    key.append(!key.empty(), separator).append(std::to_string(chunk[axis]));
  return key.empty() ? "0" : key;
}

Sizes ArrayMetadata::tilesInChunk() const {
  Sizes counts(shape.size());
  std::ranges::transform(chunkShape, tileShape, counts.begin(), std::divides());
  return counts;
}

static SharedFile metadataFileOf(const Folder &folder) {
  for (const char *name : {kMetadataFile, ".zarray", ".zgroup"})
    if (SharedFile file = folder.file(name))
      return file;
  return nullptr;
}

bool isStore(const Folder &folder) { return metadataFileOf(folder) != nullptr; }

Metadata readMetadata(const Folder &folder) {
  SharedFile file = metadataFileOf(folder);
  expect(file != nullptr, folder.name, "it is a folder without a zarr.json, .zarray or .zgroup");
  expect(file->size <= kLongestJson, file->name, "it may have at most ", kLongestJson, " bytes");
  try {
    Json root = Json::parse(quoteNonFinite(file->head(file->size)));
    expect(isShallow(root, kDeepestJson), file->name, "it is nested more than ", kDeepestJson,
           " deep");
    // zarr-python 2 could nest chunks in folders without saying so. All would seem to be left out.
    if (root.at("zarr_format") == 2 && root.value("dimension_separator", Json()).is_null())
      root["dimension_separator"] =
          std::ranges::any_of(folder.entries(),
                              [&](const std::string &entry) {
                                return entry.find_first_not_of("0123456789") == entry.npos &&
                                       folder.folder(entry);
                              })
              ? "/"
              : ".";
    return MetadataReader(file->name).read(root);
  } catch (const Json::exception &error) {
    std::string_view why = error.what();
    refuse(file->name, "it is malformed: ", why.substr(why.find("] ") + 2, 200));
  }
}

std::string print(const Metadata &metadata) {
  Json root = std::visit([](const auto &node) { return jsonOf(node); }, metadata);
  return root.dump(2) + "\n";
}

} // namespace gnnc::runtime::io::zarr
