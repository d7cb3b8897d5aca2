// An SMTP server on loopback that prints each mail as a line of JSON. Usage: node smtp-server.mjs PORT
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

const options = { authOptional: true, disabledCommands: ["STARTTLS"], disableReverseLookup: true, onData };
new SMTPServer(options).listen(Number(process.argv[2]), "127.0.0.1", () => console.log("listening"));
