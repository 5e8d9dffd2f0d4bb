for (const holder of document.querySelectorAll(".plot")) {
  const { data, layout } = JSON.parse(holder.firstElementChild.textContent);
  const shared = {
    height: 340,
    margin: { l: 10, r: 14, t: 10, b: 10 },
    font: { family: "system-ui, sans-serif", size: 12 },
    legend: { orientation: "h", x: 0, y: 1.01, yanchor: "bottom" },
    hovermode: "closest",
  };
  holder.style.height = `${layout.height ?? shared.height}px`;
  // Dragging would trap a finger that only wants to scroll.
  if (matchMedia("(pointer: coarse)").matches) shared.dragmode = false;
  Plotly.newPlot(holder, data, { ...shared, ...layout }, { responsive: true, displayModeBar: false });
}

// In either direction, numbers come before words, and empty cells go last.
function compareCells(a, b, sign) {
  if ((a === "") !== (b === "")) return a === "" ? 1 : -1;
  if (isNaN(a) !== isNaN(b)) return isNaN(a) ? 1 : -1;
  return sign * (isNaN(a) ? a.localeCompare(b) : a - b);
}

const board = document.getElementById("leaderboard");
board.querySelectorAll("th").forEach((heading, column) =>
  heading.addEventListener("click", () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    board.querySelectorAll("th").forEach((other) => (other.ariaSort = null));
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const keyed = [...board.tBodies[0].rows].map((row) => [row.cells[column].textContent.trim(), row]);
    keyed.sort(([a], [b]) => compareCells(a, b, sign));
    board.tBodies[0].replaceChildren(...keyed.map(([, row]) => row));
  }),
);
