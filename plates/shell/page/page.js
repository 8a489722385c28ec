// The live page. Each control changes `state`, and `refresh` asks the server for whatever that outdates.

import { $, ask, lane, make, pause } from "./asking.js";
import * as diagram from "./diagram.js";

const SMALLEST_FORMULA = 0.7; // scale
const state = {
  version: null, // of the files, while the model in them is sound
  evidence: [], // each has a kind, a subject, a value and its text
  settings: new Map(),
  variables: [],
  ownQueries: [],
  typedQueries: [],
  side: null, // a node that is selected, or a query that is being derived
};
const lanes = {
  model: lane($("stage"), $("controls"), document.querySelector("main")),
  diagram: lane($("canvas"), $("said")),
  answers: lane($("answers")),
  side: lane($("side")),
  texts: lane($("texts")),
};

// What is wrong, the gravest first. Only that is shown, in a place that is always in sight.
const problems = { server: "", model: "", typed: "", diagram: "" };

function report(kind, text = "") {
  problems[kind] = text;
  $("problem").textContent = Object.values(problems).find(Boolean) ?? "";
  $("problem").hidden = !$("problem").textContent;
  document.body.classList.toggle("stale", Boolean(problems.server || problems.model));
  $("canvas").classList.toggle("stale", Boolean(problems.diagram));
}

function refresh() {
  report("typed");
  showEvidence();
  if (!state.version) return;
  const settings = [...state.settings].map(([name, value]) => `${name}=${value}`);
  const asked = { settings, given: state.evidence.map((item) => item.text) };
  const drawing = { settings, view: $("view").value, posteriors: $("posteriors").checked };
  const queries = [...new Set([...state.typedQueries, ...state.ownQueries])];
  const { version, evidence, side } = state;
  lanes.diagram([version, asked, drawing], (ask) => showDiagram(ask, version, drawing, asked, evidence));
  lanes.answers([version, asked, queries], (ask) => showAnswers(ask, version, asked, queries));
  lanes.side(side && [version, asked, side], (ask) => showSide(ask, asked, side));
  lanes.texts([version, settings], async (ask) => {
    const { error, story, source } = await ask("text", { settings });
    if (!error) [$("story").innerHTML, $("source").innerHTML] = [story, source];
  });
}

// The diagram and its evidence.

let laidOut = {};

async function showDiagram(ask, version, drawing, asked, evidence) {
  const key = JSON.stringify([version, drawing]);
  if (key !== laidOut.key) {
    const reply = await ask("diagram", drawing);
    if (reply.error) return report("diagram", reply.error);
    diagram.draw(reply, choose, select);
    laidOut = { key, notes: reply.notes };
  }
  const reply = drawing.posteriors ? await ask("marginals", { ...asked, view: drawing.view }) : {};
  const fault = diagram.hasCards() ? reply.error : undefined; // a model that is only for drawing has no fault
  report("diagram", fault);
  diagram.fill(reply.contents ?? {}, reply.exact, evidence);
  const basis = reply.basis ?? (reply.error && !fault ? [`No posteriors: ${reply.error}`] : []);
  $("basis").textContent = [...basis, ...laidOut.notes].join("\n");
  $("command").textContent = reply.command ?? "";
}

function setEvidence(evidence) {
  state.evidence = evidence;
  refresh();
}

function addEvidence(items) {
  const kept = state.evidence.filter((old) => !items.some((item) => item.subject === old.subject));
  setEvidence([...kept, ...items]);
}

function evidenceOn(subject, value, forced) {
  const text = `${subject} = ${value}`;
  return forced ? { kind: "do", subject, value, text: `do(${text})` } : { kind: "value", subject, value, text };
}

// A second click on a state takes it back.
function choose(subject, value, shifted) {
  const item = evidenceOn(subject, value, shifted || $("intervene").checked);
  const others = state.evidence.filter((old) => old.text !== item.text);
  others.length < state.evidence.length ? setEvidence(others) : addEvidence([item]);
}

function showEvidence() {
  const chip = (item) => {
    const onclick = () => setEvidence(state.evidence.filter((other) => other !== item));
    return make("button", { type: "button", className: item.kind, title: "Take back", onclick }, item.text);
  };
  $("chips").replaceChildren(...state.evidence.map(chip));
  $("clear").hidden = !state.evidence.length;
}

// Calls `take` with a form's text, and empties the form unless that gives false.
function onEntry(form, take) {
  form.onsubmit = async (event) => {
    event.preventDefault();
    if ((await take(form.querySelector("input").value.trim())) !== false) form.reset();
  };
}

async function takeEvidence(query) {
  const { error, items } = await ask("evidence", { query });
  error ? report("typed", error) : addEvidence(items);
  return !error;
}

// Constants.

function constantField({ name, value, whole }) {
  const field = make("input", { value, size: Math.max(value.length, 4), ariaLabel: name });
  const slider = make("input", { type: "range", ariaLabel: `Slide ${name}`, hidden: !value || isNaN(value) });
  const set = () => {
    field.value ||= value;
    field.value === value ? state.settings.delete(name) : state.settings.set(name, field.value);
    refresh();
  };
  // A fraction may be a probability, and a positive number may have to stay so.
  const centre = (number) => {
    const max = whole ? Math.max(2 * number, 10) : number > 0 && number < 1 && number >= 0.05 ? 1 : 5 * Math.abs(number) || 5;
    const step = whole ? 1 : 10 ** Math.floor(Math.log10(max / 50));
    Object.assign(slider, { max, step, min: whole ? Math.min(number, 1) : number > 0 ? step : -max, value: number });
  };
  slider.oninput = () => set((field.value = slider.value));
  field.onchange = () => {
    set();
    if (!slider.hidden && !isNaN(field.value)) centre(Number(field.value));
  };
  if (!slider.hidden) centre(Number(value));
  return make("label", {}, name, field, slider);
}

function useValues(values) {
  for (const [name, value] of Object.entries(values)) state.settings.set(name, value);
  for (const field of $("constants").querySelectorAll("input:not([type])")) {
    if (Object.hasOwn(values, field.ariaLabel)) field.onchange((field.value = values[field.ariaLabel]));
  }
  refresh();
}

// Answers.

const action = (text, onclick) => make("button", { className: "plain", onclick }, text);
const command = (reply) => make("code", { className: "command" }, reply.command ?? "");

function replyElement(reply, about) {
  if (!reply.error) return make("div", { innerHTML: reply.html });
  return make("pre", { className: "error" }, reply.error.includes(about) ? reply.error : `${about}: ${reply.error}`);
}

let articles = new Map(); // by query

// One at a time, as a browser opens only a few connections.
async function showAnswers(ask, version, asked, queries) {
  const key = JSON.stringify([version, asked]);
  articles = new Map(queries.map((query) => [query, articles.get(query) ?? make("article", {}, query)]));
  $("answers").replaceChildren(...articles.values());
  $("answers").ariaBusy = null; // each answer tells its own state
  const outdated = [...articles].filter(([, article]) => article.key !== key);
  for (const [, article] of outdated) Object.assign(article, { ariaBusy: "true", key: null });
  for (const [query, article] of outdated) {
    const reply = await ask("answer", { ...asked, query });
    const actions = make("div", { className: "actions" });
    if (reply.derivable) actions.append(action("Derive", () => showOnSide({ derived: query })));
    if (Object.keys(reply.estimates ?? {}).length) actions.append(action("Use these values", () => useValues(reply.estimates)));
    if (state.typedQueries.includes(query)) actions.append(action("Remove", () => setQueries(query, false)));
    const open = article.querySelector("details")?.open ?? false;
    article.replaceChildren(replyElement(reply, query), command(reply), actions);
    article.querySelector("details")?.toggleAttribute("open", open);
    Object.assign(article, { ariaBusy: null, key });
  }
}

function setQueries(query, wanted = true) {
  state.typedQueries = [...(wanted ? [query] : []), ...state.typedQueries.filter((other) => other !== query)];
  refresh();
}

// Beside the diagram: one node's posterior, or a derivation.

function showOnSide(side) {
  state.side = side;
  $("detail").replaceChildren();
  $("side").hidden = !side;
  $("value").hidden = !side?.node || side.hasStates;
  $("stepper").hidden = true;
  showStep([], 0);
  diagram.mark("selected", side?.node ? [side.node] : []);
  if (side) $("stage").scrollIntoView({ block: "nearest" });
  refresh();
}

function select(node, card) {
  const variable = state.variables.find((own) => [node, diagram.variableOf(node)].includes(own.name));
  if (variable) showOnSide({ node, subject: card?.subject ?? variable.written, hasStates: card?.states.length > 0 });
}

async function showSide(ask, asked, side) {
  if (!side) return;
  const query = side.derived ?? side.query ?? `P(${side.subject})`;
  const reply = await ask(side.derived ? "derivation" : "answer", { ...asked, query });
  if (side !== state.side) return;
  if (reply.steps) return showStep(reply.steps, 0, reply);
  const actions = make("div", { className: "actions" });
  if (side.hasStates && !side.query) {
    actions.append(action("What to test next", () => showOnSide({ ...side, query: `information(${side.subject})` })));
  }
  if (reply.derivable) actions.append(action("Derive", () => showOnSide({ derived: query })));
  if (!reply.error) actions.append(action("Keep", () => setQueries(query)));
  showStep([], 0);
  $("detail").replaceChildren(replyElement(reply, query), command(reply), actions);
}

function showStep(steps, place, reply) {
  // A step that sums out a whole plate names a few of its elements.
  const eliminated = (own) => (own.eliminated.length > 1 ? own.eliminated.map(diagram.variableOf) : own.eliminated);
  const step = steps[place], gone = steps.slice(0, place).flatMap(eliminated);
  const joined = steps.slice(0, place + 1).flatMap((own) => own.joined);
  diagram.mark("eliminated", gone);
  diagram.mark("eliminating", step ? eliminated(step) : []);
  diagram.mark("involved", step?.involved ?? []);
  diagram.join(joined.filter((pair) => !pair.some((name) => gone.includes(name) || gone.includes(diagram.variableOf(name)))));
  $("stepper").hidden = !step;
  if (!step) return;
  $("detail").replaceChildren(make("div", { className: "plates-derivation", innerHTML: step.html }), command(reply));
  for (const block of $("detail").querySelectorAll(".plates-derivation > div")) {
    block.style.zoom = Math.max(block.clientWidth / block.scrollWidth, SMALLEST_FORMULA) - 0.01; // past that, it scrolls
  }
  $("step-count").textContent = `${place + 1} of ${steps.length}`;
  Object.assign($("back"), { disabled: place === 0, onclick: () => showStep(steps, place - 1, reply) });
  Object.assign($("next"), { disabled: place === steps.length - 1, onclick: () => showStep(steps, place + 1, reply) });
}

// Following the files.

async function open(ask, version) {
  state.version = null;
  const reply = await ask("model");
  report("model", reply.error);
  if (reply.error) return;
  Object.assign(state, { version, settings: new Map(), variables: reply.variables, ownQueries: reply.queries });
  $("description").textContent = reply.description;
  $("variables").replaceChildren(...reply.variables.map(({ name }) => make("option", { value: name })));
  $("constants").replaceChildren(...reply.constants.map(constantField));
  refresh();
}

async function follow() {
  for (let outages = 0; ; await pause(300)) {
    try {
      const { version, title, view } = await ask("version");
      if (!$("title").textContent) $("view").value = view;
      document.title = $("title").textContent = title;
      report("server");
      lanes.model([version, outages], (ask) => open(ask, `${version} ${outages}`));
    } catch {
      outages++;
      report("server", "plates watch has stopped, so this page is no longer kept up to date.");
    }
  }
}

onEntry($("evidence"), takeEvidence);
onEntry($("value"), (value) => takeEvidence(evidenceOn(state.side.subject, value, $("intervene").checked).text));
onEntry($("ask"), setQueries);
$("clear").onclick = () => setEvidence([]);
$("close").onclick = () => showOnSide(null);
$("view").onchange = $("posteriors").onchange = refresh;
$("find").onchange = () => {
  diagram.open($("find").value);
  $("find").value = "";
};
document.onkeydown = (event) => {
  const button = { Escape: "close", ArrowLeft: "back", ArrowRight: "next" }[event.key];
  if (button && !event.target.matches("input, select") && $(button).checkVisibility()) $(button).click();
};
follow();
