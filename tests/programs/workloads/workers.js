// Buffers and zlib state come from malloc, and workers hand buffers to the main thread.
const { createHash } = require("crypto");
const { Worker, isMainThread, parentPort, workerData } = require("worker_threads");
const { deflateSync, inflateSync } = require("zlib");

if (isMainThread) {
    const results = [1, 2, 3, 4].map((seed) => new Promise((resolve, reject) => {
        const hash = createHash("sha256");
        new Worker(__filename, { workerData: seed })
            .on("message", (packed) => hash.update(inflateSync(packed)))
            .on("error", reject)
            .on("exit", () => resolve(hash.digest("hex")));
    }));
    Promise.all(results).then((digests) => console.log(digests.join("\n")));
} else {
    for (let i = 1; i <= 300; i++)
        parentPort.postMessage(deflateSync(Buffer.alloc((i * i * workerData) % 300000, `${i},`)));
}
