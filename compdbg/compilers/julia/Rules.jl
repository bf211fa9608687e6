# What lowered code has to be like: Julia's own validator, which names no statement, and what that leaves unchecked.
module Rules

# This code runs once, and compiling it would take far longer than that.
Base.Experimental.@compiler_options compile = min optimize = 0 infer = false

const Compiler = Core.Compiler
const Enter = isdefined(Core, :EnterNode) ? Core.EnterNode : Union{}
const CONTROL = Union{Core.GotoNode,Core.GotoIfNot,Core.ReturnNode,Core.NewvarNode,Core.PhiNode,Core.PiNode,Enter}

struct Problem
    index::Union{Int,Nothing}
    rule::String
    part::Any
end

parts(value) = Any[]
parts(value::Expr) = value.head in (:meta, :copyast, :inert) ? Any[] : value.args
parts(value::Core.GotoIfNot) = Any[value.cond]
parts(value::Core.NewvarNode) = Any[value.slot]
parts(value::Union{Core.ReturnNode,Core.PiNode}) = isdefined(value, :val) ? Any[value.val] : Any[]
parts(value::Core.PhiNode) = Any[value.values[i] for i in eachindex(value.values) if isassigned(value.values, i)]

function leaves(value, found=Any[])
    isempty(parts(value)) && push!(found, value)
    for part in parts(value)
        leaves(part, found)
    end
    return found
end

jump(value) = nothing
jump(value::Core.GotoNode) = value.label
jump(value::Core.GotoIfNot) = value.dest
jump(value::Expr) = Meta.isexpr(value, :enter) && !isempty(value.args) ? value.args[1] : nothing
if Enter !== Union{}
    jump(value::Enter) = value.catch_dest == 0 ? nothing : value.catch_dest
end

function successors(code, index)
    next = code[index] isa Union{Core.GotoNode,Core.ReturnNode} ? Int[] : [index + 1]
    return jump(code[index]) isa Integer ? push!(next, jump(code[index])) : next
end

"The statements that can be reached without running `avoided`."
function reachable(code, avoided)
    seen, pending = Set{Int}(), [1]
    while !isempty(pending)
        index = pop!(pending)
        index in seen && continue
        push!(seen, index)
        index in eachindex(code) && index != avoided && append!(pending, successors(code, index))
    end
    return seen
end

function julias_errors(info)
    try
        return Any[each for each in Compiler.validate_code(info)]
    catch
        return Any[]
    end
end

"The validator is given one statement at a time, and what it says of a bare `return` too is not the statement's fault."
function julias_problems(info)
    errors = julias_errors(info)
    isempty(errors) && return Problem[]
    alone = copy(info)
    errors_of(statement) = (alone.code = Any[statement]; julias_errors(alone))
    general = Set(each.kind for each in errors_of(Core.ReturnNode(nothing)))
    found = Problem[]
    for (index, statement) in enumerate(info.code), error in errors_of(statement)
        is_about_all = error.kind in general || occursin("SSAValue", error.kind)
        is_about_all || push!(found, Problem(index, error.kind, error.meta isa Tuple ? nothing : error.meta))
    end
    located = Set(each.rule for each in found)
    return append!(found, Problem(nothing, each.kind, nothing) for each in errors if !(each.kind in located))
end

function own_problems(instance, info)
    code, found = info.code, Problem[]
    for (index, statement) in enumerate(code)
        value = Meta.isexpr(statement, :(=), 2) ? statement.args[2] : statement
        if Meta.isexpr(value, :new) || Meta.isexpr(value, :splatnew)
            nested = (each for each in value.args if !Compiler.is_valid_argument(each))
            append!(found, Problem(index, "invalid :$(value.head) argument", each) for each in nested)
        end
        for leaf in leaves(statement)
            if leaf isa Core.SSAValue && !(leaf.id in eachindex(code))
                push!(found, Problem(index, "SSA value out of range", leaf))
            elseif leaf isa Core.SSAValue && leaf.id >= index && !(value isa Core.PhiNode) && index in reachable(code, leaf.id)
                push!(found, Problem(index, "SSA value used before it is defined", leaf))
            elseif leaf isa Core.SlotNumber && !(leaf.id in eachindex(info.slotnames))
                push!(found, Problem(index, "slot out of range", leaf))
            end
        end
        if jump(statement) isa Integer && !(jump(statement) in eachindex(code))
            push!(found, Problem(index, "jump out of range", nothing))
        end
    end
    falls_off = !isempty(code) && !(last(code) isa Union{Core.GotoNode,Core.ReturnNode})
    if falls_off && length(code) in reachable(code, 0)
        push!(found, Problem(length(code), "no return at the end", nothing))
    end
    if length(info.slotnames) < instance.def.nargs
        push!(found, Problem(nothing, "fewer slots than arguments", nothing))
    end
    if length(info.slotflags) < length(info.slotnames)
        push!(found, Problem(nothing, "length(slotflags) < length(slotnames)", nothing))
    end
    if hasproperty(info, :codelocs) && length(info.codelocs) != length(code)
        push!(found, Problem(nothing, "length(codelocs) != length(code)", nothing))
    end
    return found
end

function problems(instance, info)
    found = [julias_problems(info); own_problems(instance, info)]
    return sort!(found; by=each -> something(each.index, typemax(Int)))
end

end
