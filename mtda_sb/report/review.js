// Users' text enters the page only through textContent and value.
"use strict";
const $ = (id) => document.getElementById(id);
const { id, media, slower, classes, hits } = JSON.parse($("content").textContent);
const thresholds = new Map(classes);
const DIGITS = "1234567890";
const STORAGE_KEY = `mtda-sb review ${id}`;

// `answers` is the whole history, so that undo survives a reload too. Each is [hit, verdict, other class].
let state = { at: 0, answers: [], saved: true };
let canStore = true;

function restore() {
  try {
    state = JSON.parse(localStorage.getItem(STORAGE_KEY)) ?? state;
  } catch {
    canStore = false;
  }
}

function store() {
  try {
    localStorage.setItem(STORAGE_KEY, JSON.stringify(state));
  } catch {
    canStore = false;
  }
}

const verdicts = () => new Map(state.answers.map(([at, verdict, other]) => [at, { verdict, other }]));
const knownClasses = () => [...new Set([...thresholds.keys(), ...state.answers.map((each) => each[2]).filter(Boolean)])];

function element(tag, text, ...children) {
  const made = document.createElement(tag);
  made.append(...children, text);
  return made;
}

function showHit() {
  const hit = hits[state.at];
  const length = hit.end - hit.start;
  const digits = length < 1 ? 3 : 2;
  const under = hit.score <= thresholds.get(hit.label) ? ", under the threshold" : "";
  const slowed = slower > 1 ? ` · played ${slower} times slower` : "";
  const cut = hit.offset > hit.end + 1e-3 ? " · only its start is shown" : "";
  $("label").textContent = hit.label;
  $("score").textContent = `score ${hit.score.toFixed(2)}${under}`;
  $("place").textContent = `${hit.file} · ${hit.onset.toFixed(digits)} to ${hit.offset.toFixed(digits)} s${slowed}${cut}`;
  $("mark").style.left = `${(100 * (hit.onset - hit.start)) / length}%`;
  $("mark").style.width = `${(100 * (hit.offset - hit.onset)) / length}%`;
  $("hertz").replaceChildren(...[1, 0.5, 0].map((share) => element("span", `${+((share * hit.top) / 1000).toFixed(1)} kHz`)));
  $("seconds").replaceChildren(...[0, 0.5, 1].map((share) => element("span", `${(hit.start + share * length).toFixed(digits)} s`)));
  $("picture").src = `${media}/${state.at}.jpg`;
  $("sound").src = `${media}/${state.at}.flac`;
  if (state.at + 1 < hits.length) new Image().src = `${media}/${state.at + 1}.jpg`;
}

function showClasses() {
  const known = knownClasses();
  $("names").replaceChildren(...known.map((name) => new Option("", name)));
  const buttons = known.slice(0, DIGITS.length).map((name, index) => {
    const button = element("button", name, element("kbd", DIGITS[index]));
    button.dataset.key = DIGITS[index];
    return button;
  });
  $("classes").replaceChildren(...(known.length > 1 ? [element("span", "It is:"), ...buttons] : []));
}

function showTotals(given) {
  const kinds = ["yes", "no", "other", "unsure"];
  const totals = new Map();
  for (const [at, { verdict }] of given) {
    if (!totals.has(hits[at].label)) totals.set(hits[at].label, [0, 0, 0, 0]);
    totals.get(hits[at].label)[kinds.indexOf(verdict)] += 1;
  }
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, cell)));
  const header = row("th", ["Class", "Yes", "No", "Another class", "Unsure"]);
  $("totals").replaceChildren(header, ...[...totals].map(([name, counts]) => row("td", [name, ...counts])));
}

function noticeFor(given) {
  if (!canStore) return "This browser keeps no progress. Save the verdicts before you close the page.";
  if (state.saved && given.size) return "Saved with your downloads. Move the table into this page's folder.";
  return given.size === hits.length ? "Every hit has a verdict. Now save them." : "";
}

function showProgress() {
  const given = verdicts();
  const own = given.get(state.at);
  $("progress").textContent = `Hit ${state.at + 1} of ${hits.length} · ${given.size} reviewed`;
  $("bar").value = given.size / hits.length;
  $("verdict").textContent = own ? (own.other ?? own.verdict) : "";
  $("verdict").className = own?.verdict ?? "";
  $("undo").disabled = $("save").disabled = !given.size;
  $("notice").textContent = noticeFor(given);
  $("notice").hidden = !$("notice").textContent;
  showTotals(given);
  showClasses();
}

function play() {
  $("sound").currentTime = 0;
  $("sound").play().catch(() => {}); // a newer hit has taken over
}

function go(at) {
  const isNew = at !== state.at && at >= 0 && at < hits.length;
  if (isNew) state.at = at;
  $("naming").hidden = true;
  store();
  showProgress();
  if (isNew) {
    showHit();
    play();
  }
}

function answer(verdict, other) {
  state.answers.push(other === undefined ? [state.at, verdict] : [state.at, verdict, other]);
  state.saved = false;
  const given = verdicts();
  const open = [...hits.keys()].filter((at) => !given.has(at));
  go(open.find((at) => at > state.at) ?? open[0] ?? state.at);
}

function answerWithClass(name) {
  if (name === hits[state.at].label) answer("yes");
  else if (name) answer("other", name);
}

function undo() {
  if (!state.answers.length) return;
  state.saved = false;
  go(state.answers.pop()[0]);
}

// Another class is two rows: no to the model's class, and yes to the listener's. A yes from any row wins.
function tableRows() {
  const rows = new Map();
  const add = (hit, label, verdict, score) => {
    const key = JSON.stringify([hit.file, hit.onset, hit.offset, label]);
    if (rows.get(key)?.[4] !== "yes") rows.set(key, [hit.file, hit.onset, hit.offset, label, verdict, score]);
  };
  for (const [at, { verdict, other }] of [...verdicts()].sort((a, b) => a[0] - b[0])) {
    add(hits[at], hits[at].label, other ? "no" : verdict, hits[at].score);
    if (other) add(hits[at], other, "yes", "");
  }
  return [["filename", "onset", "offset", "event_label", "verdict", "score"], ...rows.values()];
}

function csvCell(value) {
  const text = String(value).replace(/^[=+\-@]/, "'$&"); // so that a spreadsheet sees no formula
  return /[",;|\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function save() {
  const text = tableRows().map((row) => `${row.map(csvCell).join(",")}\n`).join("");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  link.download = `verdicts-${id}.csv`;
  link.click();
  state.saved = true;
  go(state.at);
}

function askForClass() {
  $("naming").hidden = false;
  $("name").value = "";
  $("name").focus();
}

const ACTIONS = new Map([
  ["y", () => answer("yes")],
  ["n", () => answer("no")],
  ["u", () => answer("unsure")],
  ["c", askForClass],
  ["z", undo],
  [" ", play],
  ["arrowleft", () => go(state.at - 1)],
  ["arrowright", () => go(state.at + 1)],
  ...[...DIGITS].map((digit, index) => [digit, () => answerWithClass(knownClasses()[index])]),
]);

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (key === "escape") {
    $("name").blur();
    $("naming").hidden = true;
  }
  const isShortcut = event.altKey || ((event.ctrlKey || event.metaKey) && key !== "z");
  if (event.target === $("name") || isShortcut || !ACTIONS.has(key)) return;
  event.preventDefault();
  if (!event.repeat || key.startsWith("arrow")) ACTIONS.get(key)(); // a key that is held gives one verdict
});
document.addEventListener("click", (event) => ACTIONS.get(event.target.closest("[data-key]")?.dataset.key)?.());
$("naming").addEventListener("submit", (event) => {
  event.preventDefault();
  const typed = $("name").value.trim();
  $("name").blur();
  const known = knownClasses();
  answerWithClass(known.includes(typed) ? typed : (known.find((name) => name.toLowerCase() === typed.toLowerCase()) ?? typed));
});
$("save").addEventListener("click", save);
$("view").addEventListener("click", play);
$("sound").addEventListener("play", function follow() {
  const sound = $("sound");
  $("cursor").hidden = sound.paused;
  $("cursor").style.left = `${(100 * sound.currentTime) / sound.duration}%`;
  if (!sound.paused) requestAnimationFrame(follow);
});
addEventListener("storage", () => { // the same page in another tab
  restore();
  showHit();
  showProgress();
});
addEventListener("beforeunload", (event) => canStore || state.saved || event.preventDefault());

restore();
showHit();
showProgress();
