// Shows whatever the address names.

const [summary, browse, opSection, form, view] = ["summary", "browse", "op", "filters", "view"].map((id) =>
  document.getElementById(id),
);
// Where the reader left the overview, to return there.
const overview = { address: "#", scroll: 0, focus: null, drawn: null };
const baseTitle = document.title;
let shownOp;
let latest = 0;

function setUpFilters() {
  const names = new Map(index.targets.map(([backend, , , name]) => [backend, name]));
  const options = {
    backend: [...names.keys()],
    mode: [...new Set(index.targets.map(([, mode]) => mode))],
    dtype: index.dtypes,
    check: distinct(results, "check"),
    severity: [...SEVERITIES.toReversed(), "tolerated"],
    status: present(STATUSES.toReversed(), results, "status"),
  };
  for (const [name, values] of Object.entries(options)) {
    const option = (value) => el("option", { value }, name === "backend" ? names.get(value) : value);
    form.elements[name].append(...values.map(option));
  }
  function apply(filters) {
    history.replaceState(null, "", address({ view: readState().view, ...filters }));
    show();
  }
  form.addEventListener("input", () => apply(Object.fromEntries(new FormData(form))));
  form.addEventListener("reset", () => apply({}));
  form.addEventListener("submit", (event) => event.preventDefault());
  form.elements.text.addEventListener("keydown", ({ key }) => {
    const op = form.elements.text.value.trim();
    if (key === "Enter" && index.ops.includes(op)) location.hash = address({ ...readState(), view: "", text: "", op });
  });
}

async function showOverview(state, turn) {
  const name = VIEWS.has(state.view) ? state.view : FIRST_VIEW;
  const here = address(state);
  if (overview.drawn !== here) {
    const some = matching(state);
    const content = some.length ? await VIEWS.get(name).build(some, state) : note("No result matches these filters.");
    if (turn !== latest) return;
    view.replaceChildren(el("div", {}, content));
    document.getElementById("matches").textContent = `${count(some.length)} of ${count(results.length)} results`;
    document.getElementById("answer").textContent = rangeAnswer(state);
  }
  document.title = `${VIEWS.get(name).title} · ${baseTitle}`;
  for (const key of FILTERS) {
    // A number that is half typed reads as empty, and so is left alone.
    if (form.elements[key].value !== (state[key] ?? "")) form.elements[key].value = state[key] ?? "";
  }
  for (const tab of document.getElementById("tabs").children) {
    tab.href = address({ ...state, view: tab.dataset.view });
    tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
  }
  const [returning, switched] = [shownOp !== undefined, overview.view !== name];
  [summary.hidden, browse.hidden, opSection.hidden, shownOp] = [false, false, true, undefined];
  if (returning && overview.drawn === here) {
    overview.focus?.focus({ preventScroll: true });
    scrollTo(0, overview.scroll);
  } else if (state.view && (switched || summary.contains(document.activeElement))) {
    browse.scrollIntoView();
    // Or the next Tab would go back to the top of the page.
    if (!browse.contains(document.activeElement)) browse.querySelector("#tabs [aria-current]").focus({ preventScroll: true });
  }
  Object.assign(overview, { address: here, drawn: here, view: name });
}

async function showOp(state, turn) {
  const content = (await opPage(state, overview.address)).filter(Boolean);
  if (turn !== latest) return;
  if (shownOp === undefined) Object.assign(overview, { scroll: scrollY, focus: document.activeElement });
  const earlier = shownOp === state.op && opSection.querySelector(".cases");
  const [inGrid, gridScroll] = earlier ? [earlier.contains(document.activeElement), earlier.scrollTop] : [];
  opSection.replaceChildren(...content);
  document.title = [state.op, opSection.querySelector(".case > h3")?.textContent, "·", baseTitle].filter(Boolean).join(" ");
  [summary.hidden, browse.hidden, opSection.hidden, shownOp] = [true, true, false, state.op];
  const [cases, current] = [".cases", ".cases [aria-current]"].map((selector) => opSection.querySelector(selector));
  if (cases) cases.scrollTop = gridScroll ?? current.closest("td").offsetTop - cases.clientHeight / 2;
  revealBlamedLayer(opSection);
  (inGrid ? current : opSection.querySelector("h2")).focus({ preventScroll: true });
  scrollTo(0, inGrid ? Math.min(scrollY, opSection.querySelector(".op-body").offsetTop) : 0);
}

async function show() {
  const [state, turn] = [readState(), ++latest];
  document.body.ariaBusy = "true";
  await (state.op ? showOp(state, turn) : showOverview(state, turn));
  if (turn === latest) document.body.ariaBusy = "false";
}

function shortcuts(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && shownOp !== undefined) location.hash = overview.address;
  if (event.key === "/" && shownOp === undefined && event.target !== form.elements.text) {
    event.preventDefault();
    form.elements.text.focus();
  }
}

history.scrollRestoration = "manual";
document.getElementById("tabs").append(...[...VIEWS].map(([name, { title }]) => el("a", { "data-view": name }, title)));
setUpFilters();
addEventListener("hashchange", show);
addEventListener("keydown", shortcuts);
await show();
