const element = (id) => document.getElementById(id);
const { id, savedAs, classes, rows } = JSON.parse(element("sample").textContent);
const [image, search, stage] = ["image", "search", "stage"].map(element);
const MOST_SHOWN = 60;
const MOST_ZOOM = 32;

// Ten classes and "none of these" get a key each. More are found by typing.
const keys = shortcuts(classes.map((each) => each.name));
const storage = `shiftkit-verify-${id}`;
const labels = rows.map((row) => row.label);
let saved = JSON.stringify(labels);
let at = 0;
let highlighted = 0;
let view = { zoom: 1, x: 0, y: 0 };

function shortcuts(names) {
  if (names.length > 11) return null;
  const own = (name) => (/^\d$/.test(name) ? name : name === "none of these" ? "n" : null);
  const free = [..."1234567890n"].filter((key) => !names.some((name) => own(name) === key));
  return names.map((name) => own(name) ?? free.shift());
}

// A browser may refuse storage to a local file. Closing the page then still asks first.
function recall() {
  try {
    const kept = JSON.parse(localStorage.getItem(storage));
    rows.forEach((row, place) => (labels[place] = kept?.[row.path] ?? row.label));
  } catch {}
}

function remember() {
  try {
    const kept = JSON.parse(localStorage.getItem(storage));
    localStorage.setItem(storage, JSON.stringify({ ...kept, [rows[at].path]: labels[at] }));
  } catch {}
}

function matches() {
  const typed = search.value.trim().toLowerCase();
  const rank = ({ name }) =>
    [name.toLowerCase() === typed, name.toLowerCase().startsWith(typed), true].indexOf(true);
  return classes
    .filter(({ name }) => name.toLowerCase().includes(typed))
    .toSorted((first, second) => rank(first) - rank(second))
    .slice(0, MOST_SHOWN);
}

function button(text, action) {
  const made = Object.assign(document.createElement("button"), { textContent: text });
  made.addEventListener("click", action);
  return made;
}

function showChoices() {
  const buttons = matches().map(({ name }, place) => {
    const made = button(name, () => give(name));
    if (keys) made.prepend(Object.assign(document.createElement("kbd"), { textContent: keys[place] }));
    made.ariaPressed = name === labels[at];
    made.classList.toggle("next", place === highlighted);
    return made;
  });
  element("choices").replaceChildren(...buttons);
  buttons[highlighted]?.scrollIntoView({ block: "nearest" });
}

function showProgress() {
  const done = labels.filter(Boolean).length;
  const isSaved = saved === JSON.stringify(labels);
  const next = isSaved ? `Give ${savedAs} to shiftkit verify as --labels.` : "Save them now.";
  element("status").textContent =
    done === rows.length ? `All ${done} are labelled. ${next}` : `${done} labelled`;
  element("save").classList.toggle("ready", done === rows.length && !isSaved);
  [...element("strip").children].forEach((mark, place) => {
    mark.classList.toggle("done", Boolean(labels[place]));
    mark.ariaCurrent = place === at;
  });
}

function go(place) {
  at = Math.min(Math.max(place, 0), rows.length - 1);
  image.hidden = !rows[at].image;
  element("absent").hidden = !image.hidden;
  if (rows[at].image) image.src = rows[at].image;
  element("place").textContent = `Image ${at + 1} of ${rows.length}`;
  element("given").textContent = labels[at] ? `Your label: ${labels[at]}` : "What does it show?";
  search.value = "";
  highlighted = -1;
  look(1, 0, 0);
  showChoices();
  showProgress();
  search.focus();
}

function give(label) {
  labels[at] = label;
  remember();
  go(label ? at + 1 : at);
}

function look(zoom, x, y) {
  const within = (shift, side) => Math.sign(shift) * Math.min(Math.abs(shift), (side * (zoom - 1)) / 2);
  view = { zoom, x: within(x, stage.clientWidth), y: within(y, stage.clientHeight) };
  image.style.transform = `translate(${view.x}px, ${view.y}px) scale(${zoom})`;
}

// The point (x, y), measured from the middle of the stage, stays where it is.
function zoomBy(factor, x = 0, y = 0) {
  const zoom = Math.min(Math.max(view.zoom * factor, 1), MOST_ZOOM);
  const grown = zoom / view.zoom;
  look(zoom, x + (view.x - x) * grown, y + (view.y - y) * grown);
}

const pan = (x, y) => look(view.zoom, view.x + x, view.y + y);

function highlight(step) {
  highlighted = Math.min(Math.max(highlighted + step, 0), matches().length - 1);
  showChoices();
}

function save() {
  const cells = new Map(classes.map(({ name, cell }) => [name, cell]));
  const quoted = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  const lines = rows.map((row, place) => [row.path, cells.get(labels[place]) ?? ""].map(quoted).join());
  const file = new Blob([["path,label", ...lines, ""].join("\n")], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: savedAs }).click();
  saved = JSON.stringify(labels);
  showProgress();
}

function actionFor({ key, shiftKey, ctrlKey, metaKey, altKey, repeat, target }) {
  if (ctrlKey || metaKey || altKey) return !altKey && key.toLowerCase() === "s" ? save : null;
  const way = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[key];
  if (way && shiftKey) return () => pan(80 * way[0], 80 * way[1]);
  if (way?.[1]) return () => highlight(-way[1]);
  const entered = key === "Enter" && target.tagName !== "BUTTON";
  const chosen = entered ? matches()[highlighted] : classes[keys?.indexOf(key.toLowerCase())];
  if (chosen) return repeat ? null : () => give(chosen.name); // a held key must not label a dozen
  if (search.value) return null;
  if (way) return () => go(at - way[0]);
  const closer = () => zoomBy(1.5);
  return { "+": closer, "=": closer, "-": () => zoomBy(1 / 1.5), Delete: () => give("") }[key];
}

addEventListener("keydown", (event) => {
  const action = event.isComposing ? null : actionFor(event);
  if (!action) {
    if (event.key.length === 1 && event.key !== " ") search.focus();
    return;
  }
  event.preventDefault();
  action();
});
addEventListener("beforeunload", (event) => {
  if (saved !== JSON.stringify(labels)) event.preventDefault();
});
search.addEventListener("input", () => {
  highlighted = search.value.trim() ? 0 : -1;
  showChoices();
});
stage.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { x, y, width, height } = stage.getBoundingClientRect();
  zoomBy(1.002 ** -event.deltaY, event.clientX - x - width / 2, event.clientY - y - height / 2);
});
stage.addEventListener("pointermove", (event) => event.buttons && pan(event.movementX, event.movementY));
element("save").addEventListener("click", save);
element("strip").append(
  ...rows.map((_, place) =>
    Object.assign(button("", () => go(place)), { tabIndex: -1, title: `Image ${place + 1}` }),
  ),
);

search.hidden = Boolean(keys);
recall();
go(labels.indexOf(""));
