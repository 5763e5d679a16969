// usage: node --require ./cpu-time.js PROGRAM
// Makes the program count CPU time, so that a busy machine does not shorten its work.
Date.now = () => {
  const { user, system } = process.cpuUsage();
  return (user + system) / 1000;
};
