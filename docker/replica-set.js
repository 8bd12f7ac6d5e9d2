// The health check of every member. On the first it also initiates the set, once all three listen.
// Exits 0 when this member holds data and knows a primary.
const hosts = ["127.0.0.1:27017", "127.0.0.1:27018", "127.0.0.1:27019"];

const hello = db.adminCommand({ hello: 1 });
const port = db.adminCommand({ getCmdLineOpts: 1 }).parsed.net.port;

if (!hello.setName && hosts[0] === `127.0.0.1:${port}`) {
  const members = hosts.map((host, index) => ({ _id: index, host: host, priority: index === 0 ? 2 : 1 }));
  printjson(db.adminCommand({ replSetInitiate: { _id: "rs0", members: members } }));
}
quit(hello.primary && (hello.isWritablePrimary || hello.secondary) ? 0 : 1);
