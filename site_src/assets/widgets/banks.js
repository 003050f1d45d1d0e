// Padding and swizzle against banks: a warp reads a line of a 32 x 32 tile of floats.
"use strict";

Widget.start(
  "banks",
  [
    { name: "line", label: "The warp reads a", options: ["column", "row", "diagonal"], value: "column" },
    { name: "padding", label: "Padding, in floats a row", min: 0, max: 32, value: 0 },
    { name: "swizzle", label: "Swizzle", options: ["none", "column XOR row"], value: "none" },
  ],
  ({ line, padding, swizzle }) => {
    const { element, range, text, BLUE, RED } = Widget;
    const BANKS = 32, PITCH = 20, CELL = 6, BOTTOM = 32 * CELL + 4;
    const depths = range(BANKS).fill(0);
    const shapes = range(32).map((lane) => {
      const row = line === "row" ? 0 : lane, column = line === "column" ? 0 : lane;
      const word = row * (32 + padding) + (swizzle === "none" ? column : column ^ row);
      const bank = word % BANKS, pass = ++depths[bank];
      const place = { x: bank * PITCH + 1, y: BOTTOM - pass * CELL };
      return element("rect", { ...place, width: PITCH - 2, height: CELL - 1, fill: pass > 1 ? RED : BLUE });
    });
    shapes.push(
      ...range(BANKS).map((bank) => text((bank + 0.5) * PITCH, BOTTOM + 14, bank)),
      text((BANKS * PITCH) / 2, BOTTOM + 32, "bank: a brick for each lane that reads from it"),
    );
    const passes = Math.max(...depths), bytes = 32 * (32 + padding) * 4;
    const words =
      `Passes: ${passes}, so ${passes - 1} lost to conflicts, in red. ` +
      `The tile takes ${bytes.toLocaleString("en")} bytes.`;
    return { figures: { passes }, words, shapes, width: BANKS * PITCH, height: BOTTOM + 38 };
  },
);
