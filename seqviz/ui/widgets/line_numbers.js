// The browser's half of line_numbers.py. A text area cannot number its lines, so an invisible copy of the text lies
// over it, in the same font and width. Each line of the copy wraps as the real one does, and carries the number.

// Streamlit replaces the text, or the whole text area, without any event.
const POLL_MS = 150;

function copyOver(area) {
  let copy = area.parentElement.querySelector(".sv-lines");
  if (!copy) {
    copy = Object.assign(document.createElement("div"), { className: "sv-lines", ariaHidden: "true" });
    area.after(copy);
  }
  return copy;
}

function drawLines(copy, text, { errors, lineCount }) {
  const lines = text.split("\n");
  while (copy.children.length > lines.length) copy.lastChild.remove();
  while (copy.children.length < lines.length) copy.append(document.createElement("div"));
  // Once lines have been added or removed, the errors' numbers mean other lines.
  const errorsHold = lines.length === lineCount;
  [...copy.children].forEach((line, index) => {
    if (line.dataset.text !== lines[index]) line.dataset.text = lines[index];
    line.classList.toggle("sv-bad-line", errorsHold && errors.includes(index + 1));
  });
}

function revealError(area, copy) {
  const top = copy.querySelector(".sv-bad-line")?.offsetTop;
  const isHidden = top < area.scrollTop || top > area.scrollTop + area.clientHeight - 20;
  if (isHidden) area.scrollTop = top - area.clientHeight / 3;
}

export default function ({ data }) {
  let drawn = {};
  function update() {
    const area = document.querySelector(`.st-key-${data.container} textarea`);
    if (!area?.clientWidth) return;
    const copy = copyOver(area);
    // The client size leaves out the scroll bar, which takes room from the text.
    Object.assign(copy.style, { width: `${area.clientWidth}px`, height: `${area.clientHeight}px` });
    if (drawn.copy !== copy || drawn.text !== area.value) drawLines(copy, area.value, data);
    if (copy.errors !== String(data.errors)) revealError(area, copy);
    copy.errors = String(data.errors);
    copy.scrollTop = area.scrollTop;
    drawn = { copy, text: area.value };
  }
  const onEvent = ({ target }) => target.tagName === "TEXTAREA" && update();
  const listening = new AbortController();
  for (const type of ["input", "scroll"]) window.addEventListener(type, onEvent, { capture: true, signal: listening.signal });
  const timer = setInterval(update, POLL_MS);
  window.seqvizLineNumbers?.();
  update();
  return (window.seqvizLineNumbers = () => {
    clearInterval(timer);
    listening.abort();
  });
}
