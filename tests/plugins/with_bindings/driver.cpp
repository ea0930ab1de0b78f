// Call TensorRT 10 plugins from C++, as its builder and runtime do.
//
// No NVIDIA header is needed. A method is called by its slot in the object's virtual table, which the Itanium C++ ABI
// fixes and TensorRT keeps throughout a major version. The structs only mirror memory layouts.
#include <cstdint>
#include <deque>
#include <string>
#include <vector>

namespace {

// In a plugin or a creator, slots 0 to 3 are the language, the interface's version and two destructors.
enum RegistrySlot { FIND_CREATOR = 14 };
enum CreatorSlot { CREATE = 4, FIELD_NAMES };
enum PluginSlot { DELETE = 3, CAPABILITY, CLONE };
enum CoreSlot { NAME = 4, VERSION, NAMESPACE };
enum BuildSlot { CONFIGURE = 4, OUTPUT_TYPES, OUTPUT_SHAPES, SUPPORTS, OUTPUT_COUNT, WORKSPACE, TACTIC_COUNT = 11 };
enum RuntimeSlot { SET_TACTIC = 4, SHAPE_CHANGE, ENQUEUE, ATTACH, STORED_FIELDS };
enum Capability { CORE, BUILD, RUNTIME };
enum Phase { BUILDING, RUNNING };
constexpr int TEXT_FIELD = 6, PRODUCT = 1;

template <class Result, class... Arguments> Result call(void* object, int slot, Arguments... arguments) {
    void** table = *static_cast<void***>(object);
    return reinterpret_cast<Result (*)(void*, Arguments...)>(table[slot])(object, arguments...);
}

void* part(void* plugin, Capability capability) { return call<void*>(plugin, CAPABILITY, capability); }

template <class Side> struct Shape { int rank; Side sides[8]; };
struct Tensor { Shape<int64_t> shape; int type, format; float scale; };
struct TensorRange { Tensor tensor; Shape<int64_t> bounds[3]; };
struct Field { const char* name; const char* bytes; int type, length; };
struct Fields { int count; const Field* items; };

// The bindings reach an expression or its builder through a handle: a polymorphic object that points to it.
template <class Target> struct Handle {
    explicit Handle(Target* target) : target(target) {}
    virtual ~Handle() = default;
    Target* target;
};

// Shapes are fixed in our engines, so every expression is a number.
struct Number {
    explicit Number(int64_t value) : value(value) {}
    virtual ~Number() = default;
    virtual bool is_known() const { return true; }
    virtual int64_t get() const { return value; }
    virtual bool depends_on_data() const { return false; }
    int64_t value;
    Handle<Number> handle{this};
};
using Expression = const Handle<Number>*;

struct Calculator {
    virtual ~Calculator() = default;
    virtual Expression number(int64_t value) { return &numbers.emplace_back(value).handle; }
    virtual Expression combine(int operation, Expression left, Expression right) {
        return operation == PRODUCT ? number(left->target->value * right->target->value) : nullptr;
    }
    std::deque<Number> numbers;
    Handle<Calculator> handle{this};
};

std::vector<TensorRange> ranges(const Tensor* tensors, int count) {
    std::vector<TensorRange> result;
    for (const Tensor* t = tensors; t < tensors + count; ++t) result.push_back({*t, {t->shape, t->shape, t->shape}});
    return result;
}

// The field's memory is overwritten afterwards, as a plugin may not keep a pointer into it.
void* create(void* creator, std::string name, std::string bytes, int type, Phase phase) {
    Field field{name.c_str(), bytes.data(), type, static_cast<int>(bytes.size())};
    Fields fields{1, &field};
    void* plugin = call<void*>(creator, CREATE, "layer", &fields, phase);
    bytes.assign(bytes.size(), '?');
    return plugin;
}

}  // namespace

// `tensors` holds a layer's inputs and then its outputs. An `int` result is 0 for success, unless it is a count.
extern "C" {

void* getPluginRegistry();

void* find_creator(const char* name, const char* version, const char* space) {
    return call<void*>(getPluginRegistry(), FIND_CREATOR, name, version, space);
}

// As the ONNX parser does: the creator names the attribute, and the text ends in NUL.
void* parse(void* creator, const char* text) {
    const Fields* wanted = call<const Fields*>(creator, FIELD_NAMES);
    if (!wanted || wanted->count != 1) return nullptr;
    return create(creator, wanted->items->name, std::string(text) + '\0', TEXT_FIELD, BUILDING);
}

void* clone_plugin(void* plugin) { return call<void*>(plugin, CLONE); }

void* attach(void* plugin) { return call<void*>(part(plugin, RUNTIME), ATTACH, nullptr); }

// The bindings crash on deleting a plugin that was never asked for a capability. TensorRT needs the core of each.
void destroy(void* plugin) {
    part(plugin, CORE);
    call<void>(plugin, DELETE);
}

// Serialise the plugin and delete it. Then make another from the stored name and field alone, as loading a plan does.
void* reload(void* plugin) {
    void* core = part(plugin, CORE);
    std::string name = call<const char*>(core, NAME);
    std::string version = call<const char*>(core, VERSION);
    std::string space = call<const char*>(core, NAMESPACE);
    const Fields* stored = call<const Fields*>(part(plugin, RUNTIME), STORED_FIELDS);
    if (!stored || stored->count != 1) return nullptr;
    std::string key = stored->items->name, bytes(stored->items->bytes, stored->items->length);
    int type = stored->items->type;
    destroy(plugin);
    void* creator = find_creator(name.c_str(), version.c_str(), space.c_str());
    return creator ? create(creator, key, bytes, type, RUNNING) : nullptr;
}

int output_count(void* plugin) { return call<int>(part(plugin, BUILD), OUTPUT_COUNT); }

int tactic_count(void* plugin) { return call<int>(part(plugin, BUILD), TACTIC_COUNT); }

// Fill in the outputs' types and shapes.
int infer_outputs(void* plugin, Tensor* tensors, int inputs, int outputs) {
    Calculator calculator;
    std::vector<int> types(inputs + outputs);
    std::vector<Shape<Expression>> shapes(inputs + outputs);
    for (int i = 0; i < inputs; ++i) {
        types[i] = tensors[i].type;
        shapes[i].rank = tensors[i].shape.rank;
        for (int k = 0; k < shapes[i].rank; ++k) shapes[i].sides[k] = calculator.number(tensors[i].shape.sides[k]);
    }
    void* build = part(plugin, BUILD);
    if (int status = call<int>(build, OUTPUT_TYPES, &types[inputs], outputs, &types[0], inputs)) return status;
    int status = call<int>(build, OUTPUT_SHAPES, &shapes[0], inputs, nullptr, 0, &shapes[inputs], outputs, &calculator.handle);
    for (int i = inputs; !status && i < inputs + outputs; ++i) {
        tensors[i].type = types[i];
        tensors[i].shape.rank = shapes[i].rank;
        for (int k = 0; k < shapes[i].rank; ++k) tensors[i].shape.sides[k] = shapes[i].sides[k]->target->value;
    }
    return status;
}

// Count the tensors that the plugin accepts before it refuses one. It may not look ahead, so later ones are blank.
int accepted_count(void* plugin, const Tensor* tensors, int inputs, int outputs) {
    for (int position = 0; position < inputs + outputs; ++position) {
        auto known = ranges(tensors, position + 1);
        known.resize(inputs + outputs);
        if (!call<bool>(part(plugin, BUILD), SUPPORTS, position, known.data(), inputs, outputs)) return position;
    }
    return inputs + outputs;
}

int configure(void* plugin, const Tensor* tensors, int inputs, int outputs) {
    auto all = ranges(tensors, inputs + outputs);
    return call<int>(part(plugin, BUILD), CONFIGURE, &all[0], inputs, &all[inputs], outputs);
}

size_t workspace_size(void* plugin, const Tensor* tensors, int inputs, int outputs) {
    auto all = ranges(tensors, inputs + outputs);
    return call<size_t>(part(plugin, BUILD), WORKSPACE, &all[0], inputs, &all[inputs], outputs);
}

int execute(void* plugin, const Tensor* tensors, int inputs, int outputs, void** memory, void* workspace, void* stream) {
    void* runtime = part(plugin, RUNTIME);
    if (int status = call<int>(runtime, SET_TACTIC, 0)) return status;
    if (int status = call<int>(runtime, SHAPE_CHANGE, tensors, inputs, tensors + inputs, outputs)) return status;
    return call<int>(runtime, ENQUEUE, tensors, tensors + inputs, memory, memory + inputs, workspace, stream);
}
}
