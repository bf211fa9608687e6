# A tracer that makes the mistake which its first argument names, next to an ordinary generated function.

area(r) = (s = r * r; s > 1 ? 3s : s)

function rewrite(edit, signature, world)
    method = only(Base._methods_by_ftype(signature, -1, world)).method
    info = copy(Base.uncompressed_ast(method))
    info.code = Any[shift(statement) for statement in info.code]
    info.slotnames = Symbol[Symbol("#self#"), :f, info.slotnames[2:end]...]
    info.slotflags = UInt8[0x00, info.slotflags...]
    hasproperty(info, :nargs) && (info.nargs += 1)
    edit(info)
    return info
end
shift(node) = node
shift(node::Core.SlotNumber) = Core.SlotNumber(node.id + 1)
shift(node::Core.NewvarNode) = Core.NewvarNode(shift(node.slot))
shift(node::Core.ReturnNode) = Core.ReturnNode(shift(node.val))
shift(node::Core.GotoIfNot) = Core.GotoIfNot(shift(node.cond), node.dest)
shift(node::Expr) = Expr(node.head, map(shift, node.args)...)

const FAULT = ARGS[1]
function edit(info)
    FAULT == "ssa" && (info.code[end] = Core.ReturnNode(Core.SSAValue(900000)))
    FAULT == "slot" && (info.code[end] = Core.ReturnNode(Core.SlotNumber(40)))
    FAULT == "end" && (info.code[end] = nothing)
    FAULT == "flags" && pop!(info.slotflags)
    FAULT == "throw" && error("cannot rewrite this")
end

struct Tracer end
@static if VERSION < v"1.12"
    @generated (::Tracer)(f, x) = rewrite(edit, Tuple{f,x}, typemax(UInt))
else
    generator(world, source, self, f, x) = rewrite(edit, Tuple{f,x}, world)
    @eval function (::Tracer)(f, x)
        $(Expr(:meta, :generated_only))
        $(Expr(:meta, :generated, generator))
    end
end
@generated unrolled(t::NTuple{N,Int}) where {N} = :(try +($((:(t[$i]) for i in 1:N)...)) catch; 0 end)

println(unrolled((1, 2, 3)))
println(Tracer()(area, 2))
