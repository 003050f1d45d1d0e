// Tile size against occupancy and the roofline, on the SM and the kernels of lesson 03's recording.
"use strict";

(() => {
  const { element, text, BLUE, RED } = Widget;
  const { data, origin } = Widget.study("03/tiles");
  const bandwidth = Widget.study("01/in_flight").data.copy / 1000; // TB/s
  const sm = data.multiprocessor, race = data.races.at(-1);
  const tflops = (name) => race.flops / race.us[name] / 1e6;
  const LINE_BYTES = 128, OWN = "your own", SIDES = [32, 64, 128, 256];

  // A step loads rows + columns lines of 64 values, and makes rows x columns x 64 multiply-adds.
  const intensityOf = (rows, columns) => (2 * rows * columns * 64) / ((rows + columns) * LINE_BYTES);

  function blocksByLimit({ rows, columns, stages, threads, registers }) {
    // Each quarter of the SM deals its registers out to whole warps, 256 at a time.
    const warps = 4 * Math.floor(sm.registers / 4 / (Math.ceil(registers / 8) * 256));
    return {
      registers: Math.floor(warps / (threads / 32)),
      "shared memory": Math.floor(sm.shared_memory / (stages * (rows + columns) * LINE_BYTES + sm.reserved)),
      threads: Math.floor(sm.threads / threads),
    };
  }

  function roofline(intensity) {
    const x = (value) => 60 + 560 * (Math.log2(value / 8) / 6);
    const y = (value) => 250 - 240 * (Math.log2(value / 16) / 6);
    const roof = tflops("cublas"), corners = [[8, 8 * bandwidth], [roof / bandwidth, roof], [512, roof]];
    const points = corners.map(([across, up]) => `${x(across)},${y(up)}`).join(" ");
    const dots = Object.entries(data.tilings).flatMap(([name, { tile }], index) => {
      const cx = x(intensityOf(...tile)), cy = y(tflops(name));
      return [element("circle", { cx, cy, r: 5, fill: BLUE }), text(cx, cy + (index % 2 ? -10 : 20), name)];
    });
    const rule = (at, more) => element("line", { x1: at, x2: at, y1: 10, y2: 250, ...more });
    return [
      ...[8, 16, 32, 64, 128, 256, 512].flatMap((tick) => [
        rule(x(tick), { stroke: "currentColor", opacity: 0.12 }),
        text(x(tick), 266, tick),
      ]),
      ...[32, 64, 128, 256, 512].map((tick) => text(54, y(tick) + 4, tick, "end")),
      text(340, 286, "operations for each byte that a block loads"),
      text(0, 14, "TFLOP/s", "start"),
      element("polyline", { points, fill: "none", stroke: "currentColor", "stroke-width": 2 }),
      rule(x(intensity), { stroke: RED, "stroke-width": 2, "stroke-dasharray": "6 4" }),
      ...dots,
    ];
  }

  function show(values) {
    const { measured, rows, columns, threads, registers } = values;
    const limits = blocksByLimit(values), blocks = Math.min(...Object.values(limits));
    const tightest = Object.keys(limits).filter((name) => limits[name] === blocks);
    const occupancy = (100 * blocks * threads) / sm.threads, intensity = intensityOf(rows, columns);
    const sums = (rows * columns) / threads;
    const words = [
      `Blocks an SM: ${blocks}, set by its ${tightest.join(" and ")}. Occupancy: ${occupancy}%.`,
      `Operations a byte: ${intensity.toFixed(1)}, the dashed line.`,
      sums >= registers ? `But a thread's ${sums} sums would not fit in its registers.` : "",
      measured === OWN ? "" : `At ${race.shape[0]}³ it ran at ${tflops(measured).toFixed(0)} TFLOP/s. ${origin}`,
    ].join(" ");
    const figures = { blocks, limits, occupancy, intensity };
    return { figures, words, shapes: roofline(intensity), width: 640, height: 292 };
  }

  function adjust(form, changed) {
    const { measured } = form.elements;
    if (changed && changed !== measured) measured.value = OWN;
    if (measured.value === OWN) return;
    const { tile: [rows, columns], threads, registers, shared_memory } = data.tilings[measured.value];
    const stages = shared_memory / ((rows + columns) * LINE_BYTES);
    for (const [name, value] of Object.entries({ rows, columns, threads, registers, stages })) {
      form.elements[name].value = value;
    }
  }

  const controls = [
    { name: "measured", label: "Kernel", options: [...Object.keys(data.tilings), OWN], value: "64x64" },
    { name: "rows", label: "Rows of a tile", options: SIDES, value: 64 },
    { name: "columns", label: "Columns of a tile", options: SIDES, value: 64 },
    { name: "threads", label: "Threads a block", options: [64, 128, 256, 512], value: 128 },
    { name: "stages", label: "Stages", min: 2, max: 8, value: 3 },
    { name: "registers", label: "Registers a thread", min: 32, max: 255, value: 100 },
  ];
  Widget.start("tiles", controls, show, adjust);
})();
