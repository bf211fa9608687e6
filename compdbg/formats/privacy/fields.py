"""The allow-list of the model's fields. One that is not listed here is saved at its default."""

from typing import Literal

from compdbg import model
from compdbg.model.compile import CacheBypass
from compdbg.model.ending import Ending
from compdbg.model.finding import Outlook
from compdbg.model.graph import Tuning
from compdbg.model.results.fix import Advice, Counterexample, EagerWork, Fix, NewFinding, Rejected, Totals
from compdbg.model.results.outcome import Outcome
from compdbg.model.results.profile import KernelTime, LineTime, Profile
from compdbg.model.results.sizemap import Region, SizeMap
from compdbg.model.site import Caller, Site
from compdbg.model.tie import Tie

Treatment = Literal["keep", "parts", "name", "text", "code", "quote", "expr", "values"]
"""What a field can hold of the user's data, and so what is done to it.

keep    nothing: a size, a kind, an id, a position, or the program's source
parts   other parts of the model, each treated by its own list
name    the names of variables and nodes, which can hold the keys of a dict
text    sentences, which can quote a value
code    a guard or the compiler's reason, in which every string that is compared is a value
quote   an error of running code, which can also quote the elements of a tensor
expr    expressions
values  the values of variables, by their names
"""


def _listed(**treatments: str) -> dict[str, Treatment]:
    return {name: treatment for treatment, names in treatments.items() for name in names.split()}  # type: ignore[misc]


NEVER_SAVED: dict[type, tuple[str, ...]] = {
    Fix: ("rewrites",),
    Counterexample: ("values",),
    model.Run: ("forecast",),
}
"""None is the program: a cell's whole text has its shell commands, and the other two are made of the user's data."""

FIELDS: dict[type, dict[str, Treatment]] = {
    model.Run: _listed(
        keep="origin call_count versions files modules compared redacted",
        parts="calls compiles caches failures findings outlook probes maps fixes advice callers ties profiles ending",
        text="notes",
        code="options",
    ),
    Ending: _listed(keep="status exception", parts="source"),
    model.Source: _listed(keep="file line text function package"),
    model.Call: _listed(
        keep="number function outcome compile count last seconds rebuilt failed_in dispatch structure",
        parts="inputs visits source failure",
        values="values",
        expr="follows",
    ),
    model.Input: _listed(keep="kind shape stride dtype device requires_grad", name="name alias", values="value"),
    model.Visit: _listed(
        keep="frame compile direct failed unsure on_miss fed_by followed_by gap", expr="bindings", values="observed"
    ),
    model.Compile: _listed(
        keep="id function frame outcome seconds cache call backend guards_known conflicts rivals branches skipped "
        "reads_sizes rank collectives parent cudagraphs_recorded cache_key compiles_left cudagraph_parts "
        "cudagraphs_rerecorded disk_caches",
        parts="source stages symbols guards rejections breaks failure stack routes cudagraphs_skipped_at "
        "cudagraph_gaps bypasses",
        name="static cudagraphs_moved",
        values="example state",
        code="reasons options",
        text="metrics cudagraphs_skipped aliases",
    ),
    model.CudaGraphGap: _listed(keep="op backward", parts="source", text="reason"),
    CacheBypass: _listed(keep="stage", parts="source", text="reason"),
    model.Cache: _listed(keep="frame compiles on_miss limit"),
    model.Symbol: _listed(
        keep="name lower upper reason op", parts="source", name="sources", values="example", expr="replacement"
    ),
    model.Guard: _listed(
        keep="kind stage backward op cause fatal type topic",
        parts="source compiler_source",
        code="text",
        expr="expr",
        name="reads",
    ),
    model.Rejection: _listed(keep="compile guards", code="reason", name="came went"),
    model.GraphBreak: _listed(
        keep="wrapper type cause", parts="source compiler_source", text="reason explanation hints"
    ),
    model.Stage: _listed(keep="name title backward is_pass seconds joint", parts="graph listing"),
    model.Graph: _listed(parts="nodes subgraphs"),
    model.Node: _listed(
        keep="kind subgraphs", parts="values source lowering", name="name op inputs module origins", text="args"
    ),
    model.Value: _listed(keep="dtype device", expr="shape stride expr"),
    model.Lowering: _listed(keep="kind buffers", text="text"),
    model.Listing: _listed(keep="language exact", parts="kernels", text="text"),
    model.Kernel: _listed(keep="name kind buffers lines subgraph", name="nodes", parts="tuning sources"),
    Tuning: _listed(keep="chosen candidates timings cache compile_seconds"),
    model.Failure: _listed(
        keep="kind exception stage backward op likely cause suppressed kernel",
        parts="source related compiler_source",
        name="node sizes",
        expr="expressions",
        text="detail hints asserted correction",
        quote="message traceback",
    ),
    model.Finding: _listed(
        keep="kind stage function compile call backward op exception compiles closest guards because expected seconds "
        "outdated scope cause",
        parts="source related compiler_source expressions callers",
        name="node subject",
        expr="expr",
        values="sizes values",
        text="hints",
        quote="title message said explanation traceback",
    ),
    Outlook: _listed(keep="state", text="message"),
    model.Expression: _listed(parts="parts", expr="assumes", code="assumes_text"),
    model.Part: _listed(name="name", code="text", expr="expr", values="value"),
    Outcome: _listed(
        keep="outcome same_as_recorded verified function mode depth seconds compiles",
        parts="findings",
        values="values sizes",
        quote="message",
    ),
    SizeMap: _listed(
        keep="probes function complete verified listed",
        parts="regions",
        name="ranges tied",
        values="fixed",
        text="message",
        expr="follows",
    ),
    Profile: _listed(
        keep="function eager_seconds compiled_seconds eager_spread compiled_spread verdict compile_seconds "
        "repaid_after backward verified",
        parts="kernels lines",
        values="sizes",
        quote="message",
    ),
    KernelTime: _listed(keep="kind seconds backward compile", parts="sources", name="name"),
    LineTime: _listed(keep="seconds backward_seconds estimated", parts="source"),
    Tie: _listed(keep="function because scale offset", name="size leader plus"),
    Region: _listed(
        keep="count compile outcome tried verdict compiles",
        code="condition",
        expr="expr",
        values="example",
        quote="message",
    ),
    Fix: _listed(
        keep="verified tried workaround same_results compared other_inputs better worse is_users",
        parts="new_findings runs_eagerly before after remaining counterexample",
        text="summary code cost patch library_patch",
        quote="doubt",
    ),
    Counterexample: _listed(name="function", quote="input difference"),
    Totals: _listed(keep="compiles graph_breaks seconds operations call_seconds call_spread"),
    NewFinding: _listed(keep="kind", parts="source", text="title"),
    EagerWork: _listed(keep="whole_function", parts="source"),
    Caller: _listed(keep="call kept in_thread", parts="site compiled_at"),
    Site: _listed(keep="end", parts="source"),
    Advice: _listed(keep="finding for_all why_none", parts="rejected", text="message"),
    Rejected: _listed(text="summary", quote="reason"),
}
