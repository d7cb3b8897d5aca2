// An SMTP server on loopback that prints each mail as a line of JSON. Usage: node smtp-server.mjs PORT [CERT KEY]
import { readFileSync } from "node:fs";
import { text } from "node:stream/consumers";
import { SMTPServer } from "smtp-server";

function decode(headers, body) {
  if (/encoding: base64/i.test(headers)) return Buffer.from(body, "base64").toString();
  if (!/encoding: quoted-printable/i.test(headers)) return body;
  return decodeURIComponent(body.replaceAll("=\r\n", "").replaceAll("%", "%25").replaceAll("=", "%"));
}

async function onData(stream, session, done) {
  const [headers, ...body] = (await text(stream)).split("\r\n\r\n");
  const to = session.envelope.rcptTo.map(({ address }) => address).join();
  console.log(JSON.stringify({ to, headers, body: decode(headers, body.join("\r\n\r\n")) }));
  done();
}

const [cert, key] = process.argv.slice(3).map((path) => readFileSync(path));
const tls = cert ? { cert, key } : { disabledCommands: ["STARTTLS"] };
const server = new SMTPServer({ authOptional: true, disableReverseLookup: true, onData, ...tls });
// A client that distrusts the certificate breaks the handshake off.
server.on("error", console.error);
server.listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening"));
