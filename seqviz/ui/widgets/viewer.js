// The browser's half of viewer.py. It moves the axes at once, then asks Python for a sharp picture.
//
// Three kinds of coordinate are used:
// - An edge is a boundary between tokens, and may be fractional: token i lies between the edges i and i + 1.
//   The view is kept as edges of the first panel. Each panel's `knots` say which of its edges line up with those.
// - A place is a position along the drawn axis, so gestures are linear in places. A place equals its edge unless the
//   panel has a `scale` (figures/kit/scale.py), which widens short segments.
// - Plotly's coordinate is the place minus 0.5, so that token i is centred at i.

const REPORT_DELAY_MS = 40;
const RESEND_MS = 4000;
const FEWEST_TOKENS = 4;

function loadPlotly(url) {
  window.seqvizPlotly ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: url, onerror: reject });
    script.onload = () => resolve(window.Plotly);
    document.head.append(script);
  });
  return window.seqvizPlotly;
}

const axisKey = (id) => `${id[0]}axis${id.slice(1)}`;
const grouped = (number) => number.toLocaleString("en-US");

// The index of the last of these ascending values that is at most `value`, or 0 if there is none.
function lastAtMost(values, value) {
  return Math.max(0, values.findLastIndex((candidate) => candidate <= value));
}

// Piecewise linear interpolation: maps knots[n] to otherKnots[n], and values in between in proportion.
function interpolate(value, knots, otherKnots) {
  const n = Math.min(lastAtMost(knots, value), knots.length - 2);
  return otherKnots[n] + ((value - knots[n]) * (otherKnots[n + 1] - otherKnots[n])) / (knots[n + 1] - knots[n]);
}

const placeOf = ({ scale }, edge) => (scale ? interpolate(edge, scale[0], scale[1]) : edge);
const edgeAt = ({ scale }, place) => (scale ? interpolate(place, scale[1], scale[0]) : place);

// The narrowest view that is allowed around this place, measured in places.
function narrowestAround(panel, place) {
  const edge = Math.min(Math.max(edgeAt(panel, place), FEWEST_TOKENS / 2), panel.knots.at(-1) - FEWEST_TOKENS / 2);
  return placeOf(panel, edge + FEWEST_TOKENS / 2) - placeOf(panel, edge - FEWEST_TOKENS / 2);
}

// From places to the token edges of a view that lies inside the batch.
function clamped(panel, [start, stop]) {
  const length = panel.knots.at(-1);
  const tooFew = edgeAt(panel, stop) - edgeAt(panel, start) < FEWEST_TOKENS;
  const size = Math.min(length, Math.max(stop - start, tooFew ? narrowestAround(panel, (start + stop) / 2) : 0));
  const first = Math.min(Math.max((start + stop - size) / 2, 0), length - size);
  return [first, first + size].map((place) => edgeAt(panel, place));
}

// The first token of the drawn pixel at this place.
function tokenAt(panel, place, [start, stop, firsts]) {
  const [left, right] = [start, stop].map((edge) => placeOf(panel, edge));
  return firsts[Math.floor(((place - left) * firsts.length) / (right - left))] ?? null;
}

// A token's tooltip. Keep its wording the same as that of describe_token in core/layout/naming.py.
function describe({ segments, kinds, words }, token) {
  const n = lastAtMost(segments.start, token);
  const [label, unit, grid] = kinds[segments.kind[n]];
  const place = token - segments.start[n] + segments.first[n];
  const line = Math.floor(place / segments.width[n]);
  const parts = segments.sample[n] < 0 ? [] : [`sample ${segments.sample[n]}`];
  parts.push(unit ? `${label} ${unit} ${Math.floor(line / segments.height[n])}` : label);
  if (grid) parts.push(`row ${line % segments.height[n]}, column ${place % segments.width[n]}`);
  if (segments.size?.[n] > 1) parts.push(`one of ${grouped(segments.size[n])}`);
  // Isolated, so that a right-to-left word does not reorder the numbers around it.
  const word = words[token] ? ` “\u2068${words[token]}\u2069”` : "";
  return `${grouped(token)}${word}: ${parts.join(" · ")}`;
}

class Viewer {
  constructor(parent) {
    this.parent = parent;
    this.plot = Object.assign(document.createElement("div"), { className: "sv-viewer" });
    this.tip = Object.assign(document.createElement("div"), { className: "sv-tip" });
    parent.append(this.plot, this.tip);
    this.plot.addEventListener("wheel", (event) => this.wheel(event), { passive: false, capture: true });
    this.plot.addEventListener("pointermove", (event) => this.hover(event));
    this.plot.addEventListener("pointerleave", () => (this.tip.style.display = "none"));
    this.plot.addEventListener("pointerdown", (event) => this.press(event), true);
    const sizes = new ResizeObserver(() => (parent.isConnected ? this.checkSize() : sizes.disconnect()));
    sizes.observe(parent);
    sizes.observe(document.querySelector(".stApp") ?? document.body);
    // A change of theme reruns nothing, but it does restyle the page.
    const app = document.querySelector(".stApp");
    const themes = new MutationObserver(() => (parent.isConnected ? this.draw() : themes.disconnect()));
    if (app) themes.observe(app, { attributeFilter: ["class"] });
  }

  async update(component) {
    this.component = component;
    this.Plotly = await loadPlotly(component.data.library);
    if (this.component !== component) return;
    this.data = component.data;
    const { panels, jumps, follows, heard } = this.data;
    // The browser's view wins, unless Python jumped or another chart on the page was moved since.
    // A picture that was drawn before our last move arrived knows nothing of that move.
    if (jumps !== this.jumps || (follows && !this.moving && heard >= (this.movedAt ?? 0))) {
      this.jumps = jumps;
      this.view = { columns: panels[0].columns.slice(0, 2), rows: panels[0].rows?.slice(0, 2) };
    }
    this.draw();
  }

  draw() {
    this.pictureDue = Boolean(this.data);
    this.catchUp();
  }

  // Calls to Plotly take turns: one made while an image loads leaves it waiting for that image for ever.
  // They also wait for a held pointer, under which Plotly takes a change of range as the start of a new drag.
  async catchUp() {
    if (this.busy) return;
    this.busy = true;
    try {
      while ((this.pictureDue || this.axesDue) && !this.pressed) {
        const whole = this.pictureDue;
        this.pictureDue = this.axesDue = false;
        await (whole ? this.drawPicture() : this.drawAxes());
      }
    } finally {
      this.busy = false;
    }
  }

  drawAxes() {
    const change = Object.fromEntries([...this.ranges()].map(([key, range]) => [`${key}.range`, range]));
    return this.Plotly.relayout(this.plot, change);
  }

  async drawPicture() {
    const { data, panels, config } = this.data;
    const layout = structuredClone(this.data.layout);
    const theme = getComputedStyle(this.parent);
    const [paper, ink] = ["background", "text"].map((name) => theme.getPropertyValue(`--st-${name}-color`));
    Object.assign(layout, { paper_bgcolor: paper, dragmode: this.plot.layout?.dragmode ?? "pan", hovermode: false });
    layout.font.color = ink;
    for (const trace of data) if (trace.meta === "theme ink") trace.textfont.color = ink;
    layout.modebar = { bgcolor: paper, color: "rgba(128,134,148,0.8)", activecolor: ink };
    for (const [key, range] of this.ranges()) layout[key].range = range;
    for (const panel of panels.filter(({ overview }) => overview)) this.underlay(layout, panel, paper);
    const whole = { name: "Show all", title: "Show all", icon: this.Plotly.Icons.home, click: () => this.showAll() };
    const buttons = [["toImage"], ["zoom2d", "pan2d"], [whole]];
    const options = { ...config, doubleClick: false, showTips: false, displayModeBar: true, modeBarButtons: buttons };
    await this.Plotly.react(this.plot, structuredClone(data), layout, options);
    if (!this.listening) this.plot.on("plotly_relayout", (change) => this.dragged(change));
    this.listening = true;
    this.measure();
    // For tests and benchmarks: which view the sharp picture shows.
    const drawn = [panels[0].rows?.slice(0, 2) ?? null, panels[0].columns.slice(0, 2)];
    if (this.hasWrongSize()) delete this.plot.dataset.drawn;
    else this.plot.dataset.drawn = JSON.stringify(drawn);
    this.checkSize();
  }

  // Plotly takes its drag boxes away while it draws, and gestures go on meanwhile, so their places are kept.
  measure() {
    const origin = this.plot.getBoundingClientRect();
    this.boxes = {};
    for (const element of this.plot.querySelectorAll(".nsewdrag")) {
      const { left, top, width, height } = element.getBoundingClientRect();
      this.boxes[element.dataset.subplot] = { left: left - origin.left, top: top - origin.top, width, height };
    }
  }

  // The coarse overview shows wherever the sharp picture has not arrived, and is covered under it.
  // Within one layer Plotly draws images over shapes, so the cover lies a layer higher.
  underlay(layout, panel, paper) {
    const { x, y, knots, rows, columns, overview } = panel;
    const length = knots.at(-1);
    const axes = { xref: x, yref: y };
    const image = { source: overview, x: -0.5, y: -0.5, sizex: length, sizey: length, sizing: "stretch", layer: "below" };
    const [x0, x1, y0, y1] = [columns[0], columns[1], rows[0], rows[1]].map((edge) => placeOf(panel, edge) - 0.5);
    if (length <= 200 * Math.min(x1 - x0, y1 - y0)) {
      layout.images ??= [];
      layout.images.push({ ...axes, ...image });
    }
    layout.shapes.unshift({ ...axes, x0, x1, y0, y1, type: "rect", layer: "between", fillcolor: paper, line: { width: 0 } });
  }

  // The places on a panel that line up with a span of the view.
  placesOn(panel, span) {
    return span.map((edge) => placeOf(panel, interpolate(edge, this.data.panels[0].knots, panel.knots)));
  }

  // The inverse of placesOn, clamped so that the view lies inside the batch.
  spanFrom(panel, places) {
    const first = this.data.panels[0];
    return clamped(panel, places).map((edge) => interpolate(edge, panel.knots, first.knots));
  }

  // Yields each Plotly axis with the range that shows the current view.
  *ranges() {
    for (const panel of this.data.panels) {
      const range = (span) => this.placesOn(panel, span).map((place) => place - 0.5);
      yield [axisKey(panel.x), range(this.view.columns)];
      if (panel.y) yield [axisKey(panel.y), range(this.view.rows).reverse()];
    }
  }

  move(columns, rows) {
    this.view = { columns, rows };
    this.frame ??= requestAnimationFrame(() => {
      this.frame = null;
      this.axesDue = true;
      this.catchUp();
    });
    this.moving = true;
    this.report();
  }

  showAll() {
    const whole = [0, this.data.panels[0].knots.at(-1)];
    this.move(whole, this.view.rows && whole);
  }

  // Sends the view and the chart's size to Python, once the gesture pauses.
  report() {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => {
      const whole = (span) => (span ? [Math.floor(span[0] + 1e-6), Math.ceil(span[1] - 1e-6)] : null);
      const [columns, rows] = [whole(this.view.columns), whole(this.view.rows)];
      const view = { columns: this.moving ? columns : null, rows, size: this.size(), jumps: this.jumps };
      const sent = Date.now();
      if (this.moving) this.movedAt = sent;
      this.moving = false;
      this.component.setStateValue("view", { ...view, sent });
    }, REPORT_DELAY_MS);
  }

  size() {
    return [Math.floor(this.parent.getBoundingClientRect().width), window.innerHeight];
  }

  // Whether the picture was drawn for another size than the chart has now.
  hasWrongSize() {
    const size = this.size();
    return this.data && size[0] > 0 && size.some((side, n) => Math.abs(side - this.data.size[n]) > 2);
  }

  checkSize() {
    clearTimeout(this.resend);
    if (!this.hasWrongSize()) return;
    this.report();
    // A report is lost if the whole page reruns just then, and the picture would keep the wrong size.
    this.resend = setTimeout(() => this.parent.isConnected && this.checkSize(), RESEND_MS);
  }

  // Plotly names the two ends of a range one by one only when the user dragged.
  dragged(change) {
    const { panels } = this.data;
    const view = { ...this.view };
    let moved = false;
    for (const panel of panels) {
      for (const [id, name] of [[panel.x, "columns"], [panel.y, "rows"]]) {
        if (!id || ![0, 1].some((end) => `${axisKey(id)}.range[${end}]` in change)) continue;
        const ends = this.plot.layout[axisKey(id)].range.map((end) => end + 0.5);
        view[name] = this.spanFrom(panel, ends.sort((a, b) => a - b));
        moved = true;
      }
    }
    if (moved) this.move(view.columns, view.rows);
  }

  // The panel under the pointer, and how far across and down it the pointer is.
  under({ clientX, clientY }) {
    const origin = this.plot.getBoundingClientRect();
    const [x, y] = [clientX - origin.left, clientY - origin.top];
    for (const [number, panel] of (this.data?.panels ?? []).entries()) {
      for (const subplot of panel.subplots) {
        const box = this.boxes?.[subplot];
        const [across, down] = box ? [(x - box.left) / box.width, (y - box.top) / box.height] : [-1, -1];
        if (across >= 0 && across < 1 && down >= 0 && down < 1) return { number, panel, across, down };
      }
    }
    return null;
  }

  tokensUnder(event) {
    const at = this.under(event);
    if (!at) return null;
    const token = (span, share, pixels) => {
      const [start, stop] = this.placesOn(at.panel, span);
      return tokenAt(at.panel, start + share * (stop - start), pixels);
    };
    const column = token(this.view.columns, at.across, at.panel.columns);
    const row = at.panel.y ? token(this.view.rows, at.down, at.panel.rows) : null;
    return column === null || (at.panel.y && row === null) ? null : { row, column, panel: at.number };
  }

  wheel(event) {
    const at = this.under(event);
    if (!at) return;
    event.preventDefault();
    event.stopPropagation();
    const distance = event.deltaY * (event.deltaMode ? 33 : 1);
    const factor = Math.exp(Math.max(-1.5, Math.min(1.5, distance * 0.003)));
    const zoomed = (span, share) => {
      const [start, stop] = this.placesOn(at.panel, span);
      const size = Math.max((stop - start) * factor, narrowestAround(at.panel, start + share * (stop - start)));
      const first = start + share * (stop - start - size);
      return this.spanFrom(at.panel, [first, first + size]);
    };
    this.move(zoomed(this.view.columns, at.across), this.view.rows && zoomed(this.view.rows, at.down));
  }

  hover(event) {
    const at = this.pressed ? null : this.tokensUnder(event);
    this.tip.style.display = at ? "block" : "none";
    if (!at) return;
    const panel = this.data.panels[at.panel];
    const column = describe(panel, at.column);
    this.tip.textContent = at.row === null ? `token ${column}` : `query ${describe(panel, at.row)}\nkey ${column}`;
    const left = Math.min(event.clientX + 14, window.innerWidth - this.tip.offsetWidth - 8);
    Object.assign(this.tip.style, { left: `${left}px`, top: `${event.clientY + 16}px` });
  }

  // A press that ends where it began is a click, and two in quick succession show the whole batch.
  press(down) {
    // A context menu swallows the release of the other buttons.
    if (down.button !== 0) return;
    const at = this.tokensUnder(down);
    this.pressed = true;
    const release = (up) => {
      this.pressed = false;
      setTimeout(() => this.catchUp());
      if (!at || up.type !== "pointerup" || Math.hypot(up.clientX - down.clientX, up.clientY - down.clientY) > 4) return;
      const last = this.lastClick;
      this.lastClick = up;
      const twice = last && up.timeStamp - last.timeStamp < 350 && Math.hypot(up.x - last.x, up.y - last.y) < 5;
      if (twice) this.showAll();
      else this.component.setTriggerValue("click", at);
    };
    // A cancelled pointer, as when a touch turns into a scroll, must not hold up drawing.
    const held = new AbortController();
    const ended = (event) => {
      held.abort();
      release(event);
    };
    for (const type of ["pointerup", "pointercancel"]) window.addEventListener(type, ended, { capture: true, signal: held.signal });
  }
}

export default function (component) {
  const parent = component.parentElement;
  (parent.seqvizViewer ??= new Viewer(parent)).update(component);
}
