// Stride against sectors: one load of a warp, and the 32-byte sectors that it fetches.
"use strict";

Widget.start(
  "sectors",
  [
    { name: "stride", label: "Stride, in elements", min: 0, max: 33, value: 2 },
    { name: "offset", label: "Offset, in elements", min: 0, max: 16, value: 0 },
    { name: "width", label: "Bytes an element", options: [1, 2, 4, 8, 16], value: 4 },
  ],
  ({ stride, offset, width }) => {
    const { element, range, text, BLUE, RED } = Widget;
    const SECTOR = 32, ACROSS = 8, BYTE = 2.25, PITCH = 80, LINE = 44;
    const addresses = [...new Set(range(32).map((lane) => (offset + lane * stride) * width))];
    const sectors = [...new Set(addresses.map((address) => Math.floor(address / SECTOR)))];
    const used = addresses.length * width, fetched = sectors.length * SECTOR;

    const shapes = sectors.flatMap((sector, index) => {
      const x = (index % ACROSS) * PITCH + 4, y = Math.floor(index / ACROSS) * LINE + 18;
      const inside = addresses.filter((address) => Math.floor(address / SECTOR) === sector);
      const wanted = (address) => ({ x: x + (address % SECTOR) * BYTE, width: width * BYTE - 0.5 });
      return [
        text(x, y - 4, `sector ${sector}`, "start"),
        element("rect", { x, y, width: SECTOR * BYTE, height: 20, fill: RED, opacity: 0.3 }),
        ...inside.map((each) => element("rect", { ...wanted(each), y, height: 20, fill: BLUE })),
      ];
    });
    const words =
      `Sectors fetched: ${sectors.length}. Of their ${fetched} bytes the warp uses ${used}, ` +
      `in blue: ${Math.round((100 * used) / fetched)}%.`;
    const figures = { sectors: sectors.length, used };
    return { figures, words, shapes, width: ACROSS * PITCH, height: 4 * LINE };
  },
);
