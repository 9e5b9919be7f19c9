// The interactive attention view. `plotting/attention_view` puts this script, its style and the data into one page.
// Tokens reach the page only through textContent, so they are never read as markup.
"use strict";

const getElement = (id) => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
// `step` and `key` are the indices of the selected query and key. `hover` is the token under the mouse: {side, index}.
const state = { ...data.initialState, step: null, key: null, hover: null };

// {queries, keys, percent[layer][head][query][key]}. The last head of each layer is the mean of the others.
const getAttention = () => data.kinds[state.kind][state.words ? "words" : "tokens"];
const getHeadLabel = (head) => (head === getAttention().percent[0].length - 1 ? "mean" : String(head));
// `state.step` may exceed the queries of this kind, and is kept for the return to a kind that has more.
const getStep = () => (state.step === null ? null : Math.min(state.step, getAttention().queries.length - 1));
const hasColumnLayout = () => getElement("diagram").classList.contains("columns");
const stripWordMarker = (token) => token.replace(/^▁(?=.)/u, "");

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// ---- Parts that change only with the kind of attention, or between tokens and words

function createToken(side, text, index) {
  const node = createElement("button", { className: "token", dir: "auto", textContent: stripWordMarker(text) });
  node.classList.toggle("starts-word", state.words || text.startsWith("▁") || text === "[EOS]");
  node.onpointerenter = ({ pointerType }) => pointerType === "touch" || updateView({ hover: { side, index } });
  node.onpointerleave = () => updateView({ hover: null });
  node.onclick = node.onfocus = () => selectToken(side, index);
  return node;
}

function createThumbnail(matrix, layer, head) {
  const canvas = createElement("canvas", { width: matrix[0].length, height: matrix.length });
  const pixels = new ImageData(canvas.width, canvas.height);
  matrix.flat().forEach((percent, i) => pixels.data.set([20, 130, 200, 2.55 * percent], 4 * i));
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  const title = `layer ${layer}, head ${getHeadLabel(head)}`;
  return createElement("button", { title, tabIndex: -1, onclick: () => updateView({ layer, head }) }, canvas);
}

// Use two columns if either side is wider than the page. The text is measured off-screen, so the page does not scroll.
function chooseLayout() {
  const context = createElement("canvas").getContext("2d");
  const style = getComputedStyle(getElement("keys").firstChild);
  context.font = `${style.fontSize} ${style.fontFamily}`;
  const measureToken = (node) =>
    context.measureText(node.textContent).width + (node.classList.contains("starts-word") ? 24 : 16); // CSS box, gap
  const measureRow = (side) => [...getElement(side).children].reduce((sum, node) => sum + measureToken(node), 0);
  const rowWidth = Math.max(measureRow("keys"), measureRow("queries"));
  getElement("diagram").classList.toggle("columns", rowWidth > getElement("stepper").clientWidth);
  for (const side of ["queries", "keys"]) getElement(side).ariaOrientation = hasColumnLayout() ? "vertical" : null;
  updateView();
}

function rebuildView(overrides) {
  Object.assign(state, overrides, { key: null, hover: null });
  const { percent } = getAttention();
  state.layer = Math.min(state.layer, percent.length - 1);
  getElement("layer").replaceChildren(...percent.map((_, layer) => new Option(layer, layer)));
  getElement("head").replaceChildren(...percent[0].map((_, head) => new Option(getHeadLabel(head), head)));
  [getElement("query-caption").textContent, getElement("key-caption").textContent] = data.kinds[state.kind].captions;
  for (const side of ["queries", "keys"]) {
    getElement(side).replaceChildren(...getAttention()[side].map((text, index) => createToken(side, text, index)));
  }
  const createRow = (name, cells) => createElement("tr", {}, createElement("th", {}, name), ...cells);
  getElement("overview").replaceChildren(
    createRow("head", percent[0].map((_, head) => createElement("th", {}, getHeadLabel(head)))),
    ...percent.map((heads, layer) => {
      const cells = heads.map((matrix, head) => createElement("td", {}, createThumbnail(matrix, layer, head)));
      return createRow(`layer ${layer}`, cells);
    }),
  );
  getElement("overview").style.setProperty("--column-count", percent[0].length);
  chooseLayout();
}

// ---- Parts that follow the pointer and the keyboard

function drawLines(matrix, active) {
  const bounds = getElement("diagram").getBoundingClientRect();
  const isColumns = hasColumnLayout();
  const getAnchors = (side) =>
    [...getElement(side).children].map((node) => {
      const box = node.getBoundingClientRect();
      const x = isColumns ? box[side === "keys" ? "right" : "left"] : box.left + box.width / 2;
      const y = isColumns ? box.top + box.height / 2 : box[side === "keys" ? "bottom" : "top"];
      return [x - bounds.left, y - bounds.top];
    });
  const queries = getAnchors("queries");
  const keys = getAnchors("keys");
  const [dx, dy] = isColumns ? [36, 0] : [0, 36];
  const lines = new DocumentFragment();
  matrix.forEach((row, query) =>
    row.forEach((percent, key) => {
      const isVisible = active ? percent > 0 && active.index === (active.side === "keys" ? key : query) : percent >= 5;
      if (!isVisible) return;
      const [[x1, y1], [x2, y2]] = [queries[query], keys[key]];
      const line = document.createElementNS(getElement("lines").namespaceURI, "path");
      line.setAttribute("d", `M${x1},${y1} C${x1 - dx},${y1 - dy} ${x2 + dx},${y2 + dy} ${x2},${y2}`);
      line.setAttribute("stroke-width", 1 + percent / 30);
      line.setAttribute("opacity", (percent / 100) ** 0.75);
      lines.append(line);
    }),
  );
  getElement("lines").replaceChildren(lines);
}

function formatStatus(active, weights) {
  if (!active) return "Select a token, or step through the sentence with Next or the ← → keys.";
  const { queries, keys } = getAttention();
  const name = `“${stripWordMarker(getAttention()[active.side][active.index])}”`;
  const topWeights = weights
    .map((percent, i) => ({ percent, text: stripWordMarker((active.side === "keys" ? queries : keys)[i]) }))
    .filter(({ percent }) => percent > 0)
    .sort((a, b) => b.percent - a.percent)
    .slice(0, 4);
  const summary = topWeights.map(({ text, percent }) => `“${text}” ${percent}%`).join(", ") || "no token in particular";
  if (active.side === "keys") return `${name} is looked at by ${summary}.`;
  if (state.kind === "encoder" || !data.kinds.cross) return `${name} looks at ${summary}.`;
  return `Step ${active.index + 1} of ${queries.length}: to write ${name}, the model looks at ${summary}.`;
}

function updateView(overrides) {
  Object.assign(state, overrides);
  const { kind, layer, head, key, hover } = state;
  const step = getStep();
  const matrix = getAttention().percent[layer][head];
  const selectedIndices = { keys: key, queries: step };
  const selectedSide = ["keys", "queries"].find((side) => selectedIndices[side] !== null);
  const active = hover ?? (selectedSide && { side: selectedSide, index: selectedIndices[selectedSide] });
  const weights = !active ? [] : active.side === "keys" ? matrix.map((row) => row[active.index]) : matrix[active.index];
  const isIncremental = { queries: kind !== "encoder", keys: kind === "decoder" };
  for (const side of ["queries", "keys"]) {
    [...getElement(side).children].forEach((node, i) => {
      const percent = active?.side === side ? 0 : (weights[i] ?? 0);
      node.style.setProperty("--weight", `${percent}%`);
      node.classList.toggle("active", active?.side === side && active.index === i);
      node.classList.toggle("future", isIncremental[side] && step !== null && i > step && percent === 0);
      node.tabIndex = i === (selectedIndices[side] ?? 0) ? 0 : -1;
    });
  }
  getElement("overview").querySelectorAll("button").forEach((node, i) => {
    node.ariaPressed = i === layer * getAttention().percent[0].length + head;
  });
  for (const id of ["kind", "layer", "head"]) getElement(id).value = state[id];
  getElement("words").checked = state.words;
  getElement("status").textContent = formatStatus(active, weights);
  drawLines(matrix, active);
}

// ---- Controls

function selectToken(side, index) {
  updateView({ hover: null, ...(side === "keys" ? { key: index } : { step: index, key: null }) });
}

// Select the token `offset` positions from the selected one. With none selected, start from the nearer end.
function moveSelection(side, offset) {
  const tokens = getElement(side).children;
  const start = (side === "keys" ? state.key : getStep()) ?? (offset > 0 ? -1 : tokens.length);
  const index = Math.max(0, Math.min(start + offset, tokens.length - 1));
  selectToken(side, index);
  if (getElement(side).contains(document.activeElement)) tokens[index].focus();
  else if (!frameElement) tokens[index].scrollIntoView({ block: "nearest" }); // a parent page would scroll Next away
}

const clearSelection = () => updateView({ step: null, key: null, hover: null });

function setWordMerging(words) {
  const { queryWordIds } = data.kinds[state.kind];
  const step = getStep();
  rebuildView({ words, step: step === null ? null : words ? queryWordIds[step] : queryWordIds.indexOf(step) });
}

document.onkeydown = (event) => {
  if (event.target.matches("select") || event.altKey || event.ctrlKey || event.metaKey) return;
  const focusedSide = event.target.closest(".tokens")?.id;
  const verticalOffsets = focusedSide && hasColumnLayout() ? { ArrowUp: -1, ArrowDown: 1 } : {};
  const offset = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity, ...verticalOffsets }[event.key];
  if (offset) moveSelection(focusedSide ?? "queries", offset);
  else if (event.key === "Escape") clearSelection();
  else return;
  event.preventDefault();
};
getElement("back").onclick = () => moveSelection("queries", -1);
getElement("next").onclick = () => moveSelection("queries", 1);
getElement("all").onclick = clearSelection;
getElement("kind").append(...Object.keys(data.kinds).map((kind) => new Option(kind, kind)));
getElement("kind").onchange = ({ target }) => rebuildView({ kind: target.value });
getElement("words").onchange = ({ target }) => setWordMerging(target.checked);
getElement("layer").onchange = ({ target }) => updateView({ layer: Number(target.value) });
getElement("head").onchange = ({ target }) => updateView({ head: Number(target.value) });
rebuildView();
addEventListener("resize", chooseLayout);

// ---- The surrounding page

// In an iframe, use the dark scheme if the parent's text is light. No event signals a theme change, so poll.
function syncColorScheme() {
  const [red, green, blue] = parent.getComputedStyle(frameElement).color.match(/[\d.]+/g)?.map(Number) ?? [];
  document.documentElement.style.colorScheme = red + green + blue > 384 ? "dark" : "light";
}
if (frameElement) {
  syncColorScheme();
  setInterval(syncColorScheme, 500);
}

new ResizeObserver(() => {
  updateView();
  if (frameElement) frameElement.style.height = `${Math.ceil(document.body.getBoundingClientRect().height)}px`;
}).observe(document.body);
