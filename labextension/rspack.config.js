// The default module ids hash the checkout's absolute path, so each clone would build another bundle.
module.exports = { optimization: { moduleIds: "natural" } };
