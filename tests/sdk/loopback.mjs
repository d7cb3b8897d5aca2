// Preloaded into others' servers, which would otherwise listen on every interface.
import dns from "node:dns";
import { Server } from "node:net";

const { listen } = Server.prototype;
const { lookup } = dns;

Server.prototype.listen = function (place, ...rest) {
  // Naming a host makes listening wait for a look-up, and some callers read the port at once.
  dns.lookup = (address, _, done) => done(null, [{ address, family: 4 }]);
  try {
    return listen.call(this, { port: Number(place?.port ?? place ?? 0), host: "127.0.0.1" }, rest.find((given) => typeof given === "function"));
  } finally {
    dns.lookup = lookup;
  }
};
