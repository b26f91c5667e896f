// The browser's half of transcript.py. The text is replaced only when it changes, so a click keeps the scroll position.

const BELOW_PX = { plain: 24, selected: 88 }; // the line on a selected token stands under the text
const LOWEST_PX = 260;

class Transcript {
  constructor(parent, legend) {
    const root = Object.assign(document.createElement("div"), { className: "svt sv-transcript", innerHTML: legend });
    this.scroller = Object.assign(document.createElement("div"), { className: "svt-scroll", tabIndex: 0 });
    this.tip = Object.assign(document.createElement("div"), { className: "sv-tip" });
    root.append(this.scroller, this.tip);
    parent.append(root);
    this.scroller.addEventListener("pointermove", (event) => this.hover(event));
    this.scroller.addEventListener("click", (event) => this.click(event));
    for (const name of ["pointerleave", "scroll"]) this.scroller.addEventListener(name, () => this.hideTip());
    const sizes = new ResizeObserver(() => (parent.isConnected ? this.fit() : sizes.disconnect()));
    sizes.observe(document.querySelector(".stApp") ?? document.body);
    this.looks = {};
  }

  update(component) {
    this.component = component;
    const { html, looks, focus } = component.data;
    if (html !== this.html) {
      this.scroller.innerHTML = this.html = html;
      this.scroller.scrollTop = 0;
      this.pieces = this.scroller.querySelectorAll("[data-tokens]");
      this.looks = {};
    }
    for (const [name, numbers] of Object.entries(this.looks)) numbers.forEach((n) => this.pieces[n].classList.remove(name));
    for (const [name, numbers] of Object.entries(looks)) numbers.forEach((n) => this.pieces[n].classList.add(name));
    this.looks = looks;
    this.fit();
    if (focus && focus[1] !== this.jumps) this.reveal(this.pieces[focus[0]]);
    if (this.clicked?.isConnected) this.clicked.scrollIntoView({ block: "nearest" });
    this.clicked = null;
    this.jumps = focus?.[1];
  }

  // The text scrolls in the room that the window leaves, so that the controls stay in view.
  fit() {
    const top = this.scroller.getBoundingClientRect().top + (this.scroller.closest("[data-testid=stMain]")?.scrollTop ?? 0);
    const below = BELOW_PX[this.looks.selected ? "selected" : "plain"];
    this.scroller.style.maxHeight = `${Math.max(LOWEST_PX, window.innerHeight - top - below)}px`;
  }

  // Scrolls a piece to a third of the way down, unless it is in the upper two thirds already.
  reveal(piece) {
    const box = piece.getBoundingClientRect();
    const frame = this.scroller.getBoundingClientRect();
    if (box.top < frame.top || box.bottom > frame.bottom - frame.height / 3) {
      this.scroller.scrollTop += box.top - frame.top - frame.height / 3;
    }
  }

  hover(event) {
    const piece = event.target.closest("[data-tokens]");
    if (!piece) return this.hideTip();
    // The browser's own tip would come a second later, on top of this one.
    piece.dataset.details ??= piece.title;
    piece.removeAttribute("title");
    this.tip.textContent = piece.dataset.details;
    this.tip.style.display = "block";
    const { offsetWidth: width, offsetHeight: height } = this.tip;
    const below = event.clientY + 18 + height < window.innerHeight;
    this.tip.style.left = `${Math.min(event.clientX + 12, window.innerWidth - width - 8)}px`;
    this.tip.style.top = `${below ? event.clientY + 18 : Math.max(0, event.clientY - height - 12)}px`;
  }

  hideTip() {
    this.tip.style.display = "none";
  }

  click(event) {
    const piece = event.target.closest("[data-tokens]");
    // A drag selects text to copy.
    if (piece && window.getSelection().isCollapsed) {
      this.clicked = piece;
      this.component.setTriggerValue("click", Number(piece.dataset.tokens.split(" ")[1]) - 1);
    }
  }
}

export default function (component) {
  const parent = component.parentElement;
  (parent.seqvizTranscript ??= new Transcript(parent, component.data.legend)).update(component);
}
