# Loaded before the user's script. As Julia exits, it writes one line of JSON for each stage of each generated
# function that the script specialized. Until then it does nothing, so the script runs as it would alone.
module CompdbgCollect

# This code runs once, and compiling it would take far longer than that.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

include("Rules.jl")

const OUTPUT = pop!(ENV, "COMPDBG_JULIA_OUTPUT")
const MARK = pop!(ENV, "COMPDBG_JULIA_MARK")
const WITH_TYPES = pop!(ENV, "COMPDBG_JULIA_TYPES") == "1"
const MAX_SHOWN = 40
const PROCESS = getpid()

json(value::Nothing) = "null"
json(value::Integer) = string(value)
json(value::Symbol) = json(String(value))
json(values::AbstractVector) = "[" * join(map(json, values), ",") * "]"
json(fields::NamedTuple) = "{" * join(("$(json(key)):$(json(value))" for (key, value) in pairs(fields)), ",") * "}"
function json(text::AbstractString)
    escape(c) = !isvalid(c) ? "?" : c in "\"\\" || c < ' ' ? "\\u" * string(UInt32(c); base=16, pad=4) : string(c)
    return "\"" * join(escape(c) for c in text) * "\""
end

emit(io; fields...) = (println(io, json(values(fields))); flush(io))

# The methods of the script itself, as opposed to those of Julia and of packages.
is_own(method) = Base.moduleroot(method.module) === Main && method.module !== @__MODULE__

function generated_methods()
    found = Method[]
    note(method) = isdefined(method, :generator) && is_own(method) && push!(found, method)
    if isdefined(Core, :methodtable)
        Base.visit(note, Core.methodtable)
    else
        # Each type has a table of its own, and the script may add to that of a function from any module.
        seen = IdDict{Any,Nothing}()
        foreach(each -> visit_tables(note, each, seen), [Main; Base.loaded_modules_array()])
    end
    return sort!(unique!(found); by=method -> (string(method.file), method.line))
end

function visit_tables(note, value, seen)
    haskey(seen, value) && return
    seen[value] = nothing
    if value isa Core.MethodTable
        Base.visit(note, value)
    elseif value isa Module
        for name in names(value; all=true)
            (Base.isbindingresolved(value, name) && !Base.isdeprecated(value, name) && isdefined(value, name)) || continue
            inner = getfield(value, name)
            type = inner isa Type ? Base.unwrap_unionall(inner) : typeof(inner)
            inner isa Module && parentmodule(inner) === value && visit_tables(note, inner, seen)
            type isa DataType && isdefined(type.name, :mt) && visit_tables(note, type.name.mt, seen)
        end
    end
end

function instances(method)
    all = isdefined(Base, :specializations) ? collect(Base.specializations(method)) :
          [method.specializations[i] for i in eachindex(method.specializations) if isassigned(method.specializations, i)]
    return [each for each in all if each isa Core.MethodInstance && Base.isdispatchtuple(each.specTypes)]
end

# It runs the generator again: Julia keeps only what inference made of the code.
function generated_code(instance)
    @static if VERSION < v"1.10"
        return ccall(:jl_code_for_staged, Any, (Any,), instance)
    elseif VERSION < v"1.12"
        return ccall(:jl_code_for_staged, Any, (Any, UInt), instance, Base.get_world_counter())
    else
        return ccall(:jl_code_for_staged, Any, (Any, UInt, Ptr{Cvoid}), instance, Base.get_world_counter(), C_NULL)
    end
end

"The file and line of a statement; of the call, where it was inlined or expanded from elsewhere."
function place(info, index)
    try
        if hasproperty(info, :debuginfo)
            node = first(Base.IRShow.buildLineInfoNode(info.debuginfo, nothing, index))
        else
            node = info.linetable[info.codelocs[index]]
            while node.inlined_at != 0
                node = info.linetable[node.inlined_at]
            end
        end
        return (string(node.file), Int(node.line))
    catch
        return (nothing, 0)
    end
end

places(info) = Set(each for each in (place(info, index) for index in eachindex(info.code)) if each[2] > 0)

"The method that the code was made from: one that takes the last arguments, and has the same lines."
function original(instance, info)
    types, lines = instance.specTypes.parameters, places(info)
    for start in 2:length(types)
        matches = Base._methods_by_ftype(Tuple{types[start:end]...}, 1, Base.get_world_counter())
        (matches isa Vector && length(matches) == 1 && isdefined(matches[1].method, :source)) || continue
        method = matches[1].method
        code = Base.uncompressed_ast(method)
        isempty(intersect(lines, places(code))) || return (method, code)
    end
    return nothing
end

function slot_name(info, id)
    name = id in eachindex(info.slotnames) ? string(info.slotnames[id]) : ""
    return isempty(name) ? "_$id" : count(==(Symbol(name)), info.slotnames) > 1 ? "$name@_$id" : name
end

text(info, value) = first(sprint(show, value; context=:limit => true), 200)
text(info, value::Core.SSAValue) = "%$(value.id)"
text(info, value::Core.SlotNumber) = slot_name(info, value.id)
text(info, value::Core.Argument) = slot_name(info, value.n)
text(info, value::GlobalRef) = "$(value.mod).$(value.name)"
text(info, value::QuoteNode) = text(info, value.value)
text(info, value::Core.NewvarNode) = "newvar($(text(info, value.slot)))"
text(info, value::Core.GotoNode) = "goto %$(value.label)"
text(info, value::Core.GotoIfNot) = "goto %$(value.dest) if not $(text(info, value.cond))"
text(info, value::Core.ReturnNode) = isdefined(value, :val) ? "return $(text(info, value.val))" : "unreachable"
text(info, value::Core.PiNode) = "π($(text(info, value.val)), $(value.typ))"
text(info, value::Core.PhiNode) = "φ($(join((text(info, each) for each in Rules.parts(value)), ", ")))"
function text(info, value::Expr)
    is_assignment(value) && return "$(text(info, value.args[1])) = $(text(info, value.args[2]))"
    return "$(operator(info, value))($(arguments(info, value)))"
end

is_assignment(value) = Meta.isexpr(value, :(=), 2)
callee_index(value) = Meta.isexpr(value, :call) ? 1 : Meta.isexpr(value, :invoke) ? 2 : 0
has_callee(value) = 0 < callee_index(value) <= length(value.args)

operator(info, value::Expr) = has_callee(value) ? text(info, value.args[callee_index(value)]) : "%$(value.head)"
arguments(info, value::Expr) = join((text(info, each) for each in value.args[callee_index(value)+1:end]), ", ")

"A function that is loaded in a statement of its own, as from Julia 1.12 on, is still named at its call."
function label(info, value)
    value isa Rules.CONTROL && return first(split(text(info, value), (' ', '(')))
    value isa Expr || return value isa GlobalRef ? text(info, value) : isempty(references(value)) ? "constant" : "copy"
    callee = has_callee(value) ? value.args[callee_index(value)] : nothing
    loaded = callee isa Core.SSAValue ? get(info.code, callee.id, nothing) : nothing
    return loaded isa GlobalRef ? text(info, loaded) : operator(info, value)
end

references(value) = [each for each in Rules.leaves(value) if each isa Union{Core.SSAValue,Core.SlotNumber,Core.Argument}]

function statement(info, index)
    whole = info.code[index]
    value = is_assignment(whole) ? whole.args[2] : whole
    target = is_assignment(whole) && whole.args[1] isa Core.SlotNumber ? whole.args[1].id : nothing
    used = references(value)
    # A statement without a line of its own is on that of the one before.
    file, line = place(info, something(findprev(each -> place(info, each)[2] > 0, 1:index, index), index))
    types = info.ssavaluetypes
    return (
        text=text(info, whole),
        op=label(info, value),
        args=value isa Expr ? arguments(info, value) : text(info, value),
        values=[each.id for each in used if each isa Core.SSAValue],
        slots=[each isa Core.Argument ? each.n : each.id for each in used if !(each isa Core.SSAValue)],
        target=target,
        type=types isa Vector && index <= length(types) ? first(string(types[index]), 200) : nothing,
        file=file,
        line=line,
    )
end

function emit_stage(io, id, stage, info, method)
    statements = [statement(info, index) for index in eachindex(info.code)]
    slots = [slot_name(info, slot) for slot in eachindex(info.slotnames)]
    emit(io; event="stage", id, stage, name=method.name, arguments=method.nargs, slots, statements)
end

function signature(instance)
    callee, types... = instance.specTypes.parameters
    name = callee <: Function && isdefined(callee, :instance) ? string(instance.def.name) : "(::$callee)"
    return first("$name($(join(("::$type" for type in types), ", ")))", 300)
end

function emit_instance(io, id, instance, info, problems)
    method = instance.def
    emit(io; event="instance", id, name=method.name, signature=signature(instance), file=method.file, line=method.line)
    if !(info isa Core.CodeInfo)
        return emit(io; event="thrown", id, message=first(sprint(showerror, info), 600))
    end
    for problem in problems
        part = problem.part === nothing ? nothing : text(info, problem.part)
        head = problem.part isa Expr ? problem.part.head : nothing
        emit(io; event="problem", id, index=problem.index, rule=problem.rule, part, head)
    end
    source = original(instance, info)
    source === nothing || emit_stage(io, id, "lowered", source[2], source[1])
    emit_stage(io, id, "transformed", info, method)
end

function emit_typed(io, id, instance, optimize)
    found = Base.code_typed_by_type(instance.specTypes; optimize, debuginfo=:source)
    length(found) == 1 && emit_stage(io, id, optimize ? "optimized" : "typed", first(found[1]), instance.def)
end

"Gives the error instead of throwing it."
function attempt(action)
    try
        return action()
    catch error
        return error
    end
end

function collect_all(io)
    emit(io; event="version", version=string(VERSION))
    checked = map([each for method in generated_methods() for each in instances(method)]) do instance
        info = attempt(() -> generated_code(instance))
        return (instance=instance, info=info, problems=info isa Core.CodeInfo ? Rules.problems(instance, info) : [])
    end
    is_sound(each) = each.info isa Core.CodeInfo && isempty(each.problems)
    sort!(checked; by=each -> (is_sound(each), signature(each.instance)))
    shown = checked[1:min(end, MAX_SHOWN)]
    emit(io; event="count", checked=length(checked), shown=length(shown))
    for (id, each) in enumerate(shown)
        error = attempt(() -> emit_instance(io, id, each.instance, each.info, each.problems))
        error isa Exception && emit(io; event="note", message=first(sprint(showerror, error), 200))
    end
    # Last, and the sound ones first, because inference on invalid code can kill the process.
    for optimize in (false, true), (id, each) in Iterators.reverse(collect(enumerate(shown)))
        wanted = WITH_TYPES && each.info isa Core.CodeInfo && (is_sound(each) || !optimize)
        wanted && attempt(() -> emit_typed(io, id, each.instance, optimize))
    end
end

"As `--compile=min` does. The module's own setting does not reach the functions of Base that it calls."
function stop_compiling()
    field = findfirst(==(:compile_enabled), fieldnames(Base.JLOptions))
    field !== nothing && fieldtype(Base.JLOptions, field) === Int8 || return
    unsafe_store!(Ptr{Int8}(cglobal(:jl_options) + fieldoffset(Base.JLOptions, field)), Int8(3))
end

atexit() do
    getpid() == PROCESS || return
    # Whatever is printed from here on is not the script's.
    for stream in (stdout, stderr)
        flush(stream)
    end
    for descriptor in (1, 2)
        ccall(:write, Cssize_t, (Cint, Ptr{UInt8}, Csize_t), descriptor, MARK, sizeof(MARK))
    end
    stop_compiling()
    open(io -> Base.invokelatest(collect_all, io), OUTPUT, "w")
end

end
